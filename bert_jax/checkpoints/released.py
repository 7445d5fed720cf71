"""Importing a BERT from Hugging Face's format or Google's. What does not fit exactly is refused."""

import dataclasses
import logging
from typing import Any

import numpy as np
from flax import traverse_util

from bert_jax.checkpoints import correspondence
from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.checkpoints.released_tokenizer import read_tokenizer
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.weight_files import Weights, read_weights
from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Bert
from bert_jax.model.bert import READ_THE_POOLER, Params

log = logging.getLogger(__name__)

# Settings that make a model something other than BERT unless they have these values.
_PLAIN_BERT = {
    "model_type": "bert",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
}
_SEVERAL_LABELS = "multi_label_classification"
_BUFFERS = ("embeddings.position_ids", "embeddings.token_type_ids")


def read_model(folder: ModelFolder) -> SavedModel:
    theirs = folder.json("config.json") or folder.json("bert_config.json")
    if theirs is None:
        raise InputError(
            f"{folder.name} holds no model: no checkpoint, config.json or bert_config.json."
        )
    arch = _architecture(theirs, folder.name)
    tokenizer = read_tokenizer(folder)
    weights = {k: v for k, v in read_weights(folder).items() if k not in _BUFFERS}
    _merge_tied_weights(weights, folder.name)
    heads = _heads(weights, theirs)
    labels = _labels(weights, theirs, folder.name) if {"classifier", "tagger"} & set(heads) else ()
    params = _take_params(weights, Bert(arch, heads=heads, num_labels=len(labels)), folder.name)
    if extra := sorted(name for name in weights if name.startswith(("embeddings.", "encoder."))):
        raise InputError(
            f"{folder.name} has weights that a BERT of {arch.num_layers} layers, as in its config, "
            f"does not: {_some(extra)}."
        )
    log.info("%s comes with these heads: %s.", folder.name, ", ".join(heads) or "none")
    if weights:
        log.warning(
            "%s: dropped, as part of no known head: %s.", folder.name, _some(sorted(weights))
        )
    try:
        settings = dict(theirs.get(correspondence.OUR_SECTION) or {})
        threshold = float(settings.pop("null_threshold", 0))
        known = {k: v for k, v in settings.items() if k in correspondence.TASK_SETTINGS}
        config = checked({"model": dataclasses.asdict(arch)}, known)
    except (TypeError, ValueError) as error:
        raise InputError(f"{folder.name}: the bert_jax part of its config: {error}") from None
    return SavedModel(folder.name, config, tokenizer, params, labels, threshold)


def _architecture(theirs: dict[str, Any], source: str) -> Architecture:
    for name, plain in _PLAIN_BERT.items():
        if theirs.get(name, plain) not in (plain, None):
            raise InputError(
                f"{source} is not a plain BERT: {name} is {theirs[name]!r}, not {plain!r}."
            )
    for name in ("num_hidden_layers", "hidden_size", "num_attention_heads"):
        if name not in theirs:
            raise InputError(f"{source} is not a BERT: its config has no {name}.")
    model = {
        ours: theirs[name] for ours, name in correspondence.CONFIG_KEYS.items() if name in theirs
    }
    named = model.get("activation", "gelu")
    known = (ours for ours, names in correspondence.ACTIVATIONS.items() if named in names)
    try:
        return Architecture.from_config(
            checked({"model": model | {"activation": next(known, named)}}).model
        )
    except InputError as error:
        raise InputError(f"{source}: its config does not suit: {error}") from None


def _merge_tied_weights(weights: Weights, source: str) -> None:
    """A file may hold either or both names of a weight that the MLM head shares."""
    if (bias := weights.pop("cls.predictions.decoder.bias", None)) is not None:
        weights["cls.predictions.bias"] = bias  # The one that transformers adds.
    if (decoder := weights.pop("cls.predictions.decoder.weight", None)) is not None:
        table = weights.setdefault("embeddings.word_embeddings.weight", decoder)
        if not np.array_equal(table, decoder):
            raise InputError(
                f"{source} has an untied decoder: cls.predictions.decoder.weight differs from the "
                "token table, and BERT's MLM head uses that table."
            )


def _heads(weights: Weights, theirs: dict[str, Any]) -> tuple[str, ...]:
    def has(prefix: str) -> bool:
        return any(name.startswith(prefix) for name in weights)

    prefixes = {"pooler": "pooler.", "mlm": "cls.predictions.", "nsp": "cls.seq_relationship."}
    heads = [head for head, prefix in (prefixes | {"span": "qa_outputs."}).items() if has(prefix)]
    # Our classifier chooses one label, so one that was trained to choose several is not taken.
    if "classifier.weight" in weights and theirs.get("problem_type") != _SEVERAL_LABELS:
        # Three heads share that name. Google's checkpoints, which name no class, only classify.
        classes = theirs.get("architectures") or [correspondence.TASK_CLASSES["classifier"]]
        heads += [
            head
            for head in ("classifier", "choice", "tagger")
            if any(str(name).endswith(correspondence.TASK_CLASSES[head]) for name in classes)
        ][:1]
    if "pooler" not in heads and set(heads) & set(READ_THE_POOLER):
        heads.insert(0, "pooler")  # So that it is reported as missing.
    return tuple(heads)


def _labels(weights: Weights, theirs: dict[str, Any], source: str) -> tuple[str, ...]:
    count = len(weights["classifier.weight"])
    names = theirs.get("id2label") or {str(index): f"LABEL_{index}" for index in range(count)}
    if set(names) != set(map(str, range(count))):
        raise InputError(f"{source}: id2label does not name the classifier's {count} outputs.")
    return tuple(str(names[str(index)]) for index in range(count))


def _take_params(weights: Weights, module: Bert, source: str) -> Params:
    """Removes from `weights` all that the module needs."""
    shapes = traverse_util.flatten_dict(module.param_shapes())
    names = {path: correspondence.their_name(path) for path in shapes}
    if missing := [name for name in names.values() if name not in weights]:
        raise InputError(
            f"{source} lacks weights that its config ({module.arch.num_layers} layers) calls for: "
            f"{_some(missing)}."
        )
    params = {}
    for path, name in names.items():
        weight, expected = weights.pop(name), correspondence.their_shape(path, shapes[path].shape)
        if weight.shape != expected:
            raise InputError(f"{source}: {name} is {weight.shape}, but its config says {expected}.")
        if weight.dtype.kind in "iub":
            raise InputError(f"{source}: {name} is {weight.dtype}; quantized weights are not read.")
        params[path] = correspondence.to_ours(path, weight, shapes[path].shape)
    return traverse_util.unflatten_dict(params)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
