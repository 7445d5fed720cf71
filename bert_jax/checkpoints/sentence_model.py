"""The files in which sentence-transformers states how a text's vector is made."""

import json
import logging
from typing import Any

from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.model import Architecture

log = logging.getLogger(__name__)

KEYS = ("model.embed_pooling", "model.embed_normalize", "model.embed_length")
_MODULES, _SETTINGS = "modules.json", "sentence_bert_config.json"
_POOLINGS = {"cls": "cls_token", "mean": "mean_tokens", "max": "max_tokens", "last": "lasttoken"}


def read_keys(folder: ModelFolder, arch: Architecture) -> dict[str, Any]:
    """Returns the `model.embed_` keys that the files state, or none if there are no such files."""
    listed = folder.json(_MODULES, list) or []
    paths = {str(module.get("type")).split(".")[-1]: module.get("path") for module in listed}
    if "Pooling" not in paths:
        return {}
    stated = folder.json(f"{paths['Pooling']}/config.json") or {}
    modes = [k.removeprefix("pooling_mode_") for k, is_on in stated.items() if is_on is True]
    mode = stated.get("pooling_mode") or "+".join(set(modes) - {"include_prompt"})
    pooling = next((ours for ours, theirs in _POOLINGS.items() if mode in (ours, theirs)), None)
    settings = folder.json(_SETTINGS) or {}
    others = sorted(set(paths) - {"Transformer", "Pooling", "Normalize"})
    others += [f"pooling {mode!r}"] * (pooling is None)
    if others := others + ["do_lower_case"] * bool(settings.get("do_lower_case")):
        log.warning("%s: `embed` cannot follow its %s.", folder.name, ", ".join(others))
        return {"model.embed_pooling": "unknown"}
    length = settings.get("max_seq_length") or (folder.json("tokenizer_config.json") or {}).get(
        "model_max_length", arch.max_positions
    )
    values = (pooling, "Normalize" in paths, int(min(length, arch.max_positions)))
    return dict(zip(KEYS, values, strict=True))


def files_for(arch: Architecture, max_length: int) -> dict[str, bytes]:
    """Returns the files' contents by name, or none unless the model states its pooling."""
    if arch.embed_pooling not in _POOLINGS:
        return {}
    kinds = ["Transformer", "Pooling", *["Normalize"] * arch.embed_normalize]
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{kind}" if index else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for index, kind in enumerate(kinds)
    ]
    pooling = {f"pooling_mode_{x}": ours == arch.embed_pooling for ours, x in _POOLINGS.items()}
    contents = {
        _MODULES: modules,
        "1_Pooling/config.json": {"word_embedding_dimension": arch.hidden_size, **pooling},
        _SETTINGS: {"max_seq_length": min(arch.embed_length or max_length, max_length)},
    }
    return {name: json.dumps(value, indent=2).encode() for name, value in contents.items()}
