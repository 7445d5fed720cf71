"""Importing a BERT from Hugging Face's format or Google's. What does not fit exactly is refused."""

import logging
from typing import Any

from flax import traverse_util

from bert_jax.checkpoints import task_settings
from bert_jax.checkpoints.families import bert as family
from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.checkpoints.released_tokenizer import read_tokenizer
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.weight_files import Weights, read_weights
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.model.heads import WITH_LABELS
from bert_jax.model.weights import Params

log = logging.getLogger(__name__)


def read_model(folder: ModelFolder) -> SavedModel:
    theirs = folder.json("config.json") or folder.json("bert_config.json")
    if theirs is None:
        raise InputError(
            f"{folder.name} holds no model: no checkpoint, config.json or bert_config.json."
        )
    arch = family.our_architecture(theirs, folder.name)
    tokenizer = read_tokenizer(folder)
    weights = {k: v for k, v in read_weights(folder).items() if k not in family.BUFFERS}
    family.merge_tied_weights(weights, folder.name)
    heads = family.heads_in(weights, theirs)
    labels = _labels(weights, theirs, folder.name) if set(WITH_LABELS) & set(heads) else ()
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
        config, threshold = task_settings.from_export(theirs, arch)
    except (TypeError, ValueError) as error:
        raise InputError(f"{folder.name}: the bert_jax part of its config: {error}") from None
    return SavedModel(folder.name, config, tokenizer, params, labels, threshold)


def _labels(weights: Weights, theirs: dict[str, Any], source: str) -> tuple[str, ...]:
    count = len(weights["classifier.weight"])
    names = theirs.get("id2label") or {str(index): f"LABEL_{index}" for index in range(count)}
    if set(names) != set(map(str, range(count))):
        raise InputError(f"{source}: id2label does not name the classifier's {count} outputs.")
    return tuple(str(names[str(index)]) for index in range(count))


def _take_params(weights: Weights, module: Bert, source: str) -> Params:
    """Removes from `weights` all that the module needs."""
    shapes = traverse_util.flatten_dict(module.param_shapes())
    names = {path: family.their_name(path) for path in shapes}
    if missing := [name for name in names.values() if name not in weights]:
        raise InputError(
            f"{source} lacks weights that its config ({module.arch.num_layers} layers) calls for: "
            f"{_some(missing)}."
        )
    params = {}
    for path, name in names.items():
        weight, expected = weights.pop(name), family.their_shape(path, shapes[path].shape)
        if weight.shape != expected:
            raise InputError(f"{source}: {name} is {weight.shape}, but its config says {expected}.")
        if weight.dtype.kind in "iub":
            raise InputError(f"{source}: {name} is {weight.dtype}; quantized weights are not read.")
        params[path] = family.to_ours(path, weight, shapes[path].shape)
    return traverse_util.unflatten_dict(params)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
