"""Writing the files by which sentence-transformers opens an export."""

import json
from typing import Any

import numpy as np
import safetensors.numpy

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.sentence_model import modules, names
from bert_jax.model import Architecture


def files_for(model: SavedModel) -> dict[str, bytes]:
    """Returns the files' contents by name, or none unless the model says how to make vectors."""
    arch = model.module.arch
    stated = _model_settings(arch)
    fields = (name for name in vars(arch) if name.startswith("embed_"))
    says_how = any(getattr(arch, name) != getattr(Architecture, name) for name in fields)
    if not says_how or arch.embed_pooling == "unknown":
        return {}
    kinds = ["Transformer", "Pooling", *["Dense"] * len(arch.embed_dense)]
    kinds += ["Normalize"] * arch.embed_normalize
    length = min(arch.embed_length or model.max_length, model.max_length)
    queries = {"query_length": arch.embed_query_length} if arch.embed_query_length else {}
    settings = {
        modules.FILE: [*map(_entry, range(len(kinds)), kinds)],
        modules.ENCODER_FILES[0]: {"max_seq_length": length, **queries},
        "1_Pooling/config.json": _pooling_settings(arch),
        **({names.MODEL_FILE: stated} if stated else {}),
    }
    weights = {}
    for index, (_, activation) in enumerate(arch.embed_dense):
        layer, folder = model.params["embed"][f"dense_{index}"], f"{index + 2}_Dense"
        inputs, outputs = layer["kernel"].shape
        settings[f"{folder}/config.json"] = {
            "in_features": inputs,
            "out_features": outputs,
            "bias": True,
            "activation_function": names.ACTIVATIONS[activation],
        }
        tensors = {"linear.weight": layer["kernel"].T, "linear.bias": layer["bias"]}
        weights[f"{folder}/model.safetensors"] = safetensors.numpy.save(
            {name: np.ascontiguousarray(x) for name, x in tensors.items()}, {"format": "pt"}
        )
    return weights | {name: json.dumps(x, indent=2).encode() for name, x in settings.items()}


def config_for(arch: Architecture) -> dict[str, Any]:
    """Returns the part of config.json that `CrossEncoder` reads."""
    if arch.score_activation is None:
        return {}
    return {"sentence_transformers": {"activation_fn": names.ACTIVATIONS[arch.score_activation]}}


def _entry(index: int, kind: str) -> dict[str, Any]:
    return {
        "idx": index,
        "name": str(index),
        "path": f"{index}_{kind}" if index else "",
        "type": f"sentence_transformers.models.{kind}",
    }


def _model_settings(arch: Architecture) -> dict[str, Any]:
    settings = {
        "prompts": dict(arch.embed_prompts or ()),
        "default_prompt_name": arch.embed_prompt_name,
        "similarity_fn_name": arch.embed_similarity,
        "truncate_dim": arch.embed_size,
    }
    return {name: value for name, value in settings.items() if value}


def _pooling_settings(arch: Architecture) -> dict[str, Any]:
    """Every version of the library reads switches, but they cannot give several modes an order."""
    modes = arch.sentence_pooling().split("+")
    settings: dict[str, Any] = {"word_embedding_dimension": arch.hidden_size}
    if modes == [name for name in names.POOLINGS if name in modes]:
        settings |= {switch: name in modes for name, (_, switch) in names.POOLINGS.items()}
    else:
        settings["pooling_mode"] = [names.POOLINGS[name][0] for name in modes]
    return settings | ({} if arch.embed_pools_prompt else {"include_prompt": False})
