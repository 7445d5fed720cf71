"""Importing a model in Hugging Face's format or Google's. What does not fit exactly is refused."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from bert_jax.checkpoints import task_settings
from bert_jax.checkpoints.adapters import Adapter, read_adapter
from bert_jax.checkpoints.families import FAMILIES, Family
from bert_jax.checkpoints.families.family import TASK_CLASSES, Heads, their_shape, to_ours
from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.checkpoints.released_tokenizer import read_tokenizer
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.sentence_model.reading import encoder_folder, with_stated_settings
from bert_jax.checkpoints.weight_files import Weights as Tensors
from bert_jax.checkpoints.weight_files import read_weights
from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Bert
from bert_jax.model.head import HEADS, with_pooler
from bert_jax.model.weights import Params

log = logging.getLogger(__name__)

_BUFFERS = ("position_ids", "token_type_ids", "inv_freq")
# Settings of config.json that describe the tokenizer, a sentence model or our own tasks.
_READ_ELSEWHERE = {"tokenizer_class", "sentence_transformers", "bert_jax"}
_READ_ELSEWHERE |= {"sbert_ce_default_activation_function"}


def read_model(whole: ModelFolder) -> SavedModel:
    folder = encoder_folder(whole)
    theirs = folder.json("config.json") or folder.json("bert_config.json")
    if theirs is None:
        folder.check_exists()
        raise InputError(
            f"{folder.name} holds no model: no checkpoint, config.json or bert_config.json."
        )
    if (family := FAMILIES.get(str(theirs.get("model_type") or "bert"))) is None:
        raise InputError(
            f"{folder.name}: model_type is {theirs['model_type']!r}, and the known families are "
            f"{', '.join(FAMILIES)}. docs/extending.md shows how to add one."
        )
    if adapter := read_adapter(whole, family) or read_adapter(folder, family):
        theirs = adapter.config(theirs)
    arch = family.architecture(theirs, folder.name)
    if unread := sorted(set(theirs) - family.known_settings() - _READ_ELSEWHERE):
        log.info("%s: transformers reads none of %s, nor do we.", folder.name, ", ".join(unread))
    tokenizer, weights = read_tokenizer(whole), _read_tensors(folder, family, theirs, adapter, arch)
    heads = _heads_in(weights, theirs, family, arch)
    if (padding := family.padding_id(theirs, heads)) not in (None, tokenizer.pad_id):
        raise InputError(
            f"{folder.name}: pad_token_id is {padding} in its config, but its tokenizer pads with "
            f"{tokenizer.pad_id}. transformers' {family.name} would skip token {padding} in a text."
        )
    labels = _labels(weights, theirs, family, heads, folder.name)
    module = Bert(arch, heads=heads, num_labels=len(labels))
    params = _take_params(weights, module, family, folder.name)
    in_encoder = (name for name in weights if not name.startswith("pooler."))
    if extra := sorted(filter(family.is_in_base_model, in_encoder)):
        raise InputError(
            f"{folder.name} has weights that a {family.name} of {arch.num_layers} layers, as in "
            f"its config, does not: {_first_few(extra)}."
        )
    log.info("%s comes with these heads: %s.", folder.name, ", ".join(heads) or "none")
    if weights:
        log.warning(
            "%s: dropped, as part of no known head: %s.", folder.name, _first_few(sorted(weights))
        )
    try:
        config, fields = task_settings.from_export(theirs, arch)
    except (TypeError, ValueError) as error:
        raise InputError(f"{folder.name}: the bert_jax part of its config: {error}") from None
    config = checked(config, task_settings.from_problem_type(theirs, arch, heads))
    model = SavedModel(whole.name, config, tokenizer, params, labels, **fields)
    return with_stated_settings(model, whole)


def _read_tensors(
    folder: ModelFolder,
    family: Family,
    theirs: dict[str, Any],
    adapter: Adapter | None,
    arch: Architecture,
) -> Tensors:
    weights = {
        family.without_prefix(name): tensor
        for name, tensor in read_weights(folder).items()
        if not name.endswith(_BUFFERS)
    }
    tied = family.tied if arch.tied_mlm_head else {}
    decoders = [alias for alias in tied if alias.endswith(".weight")]
    has_decoder = f"{family.modules.get('mlm')}.bias" in weights
    is_untied = theirs.get("tie_word_embeddings") is False
    if is_untied and has_decoder and decoders and not weights.keys() & decoders:
        raise InputError(
            f"{folder.name}: tie_word_embeddings is false, but it lacks {decoders[0]}."
        )
    _tie(weights, tied, folder.name)
    if adapter:
        adapter.merge(weights, theirs)
        _tie(weights, tied, f"{folder.name} with its adapter")
    family.unpack(weights, theirs)
    return weights


def _tie(weights: Tensors, tied: Mapping[str, str], source: str) -> None:
    """Leaves one name of each weight that is shared. A file may hold either or both."""
    for alias, name in tied.items():
        if (tensor := weights.pop(alias, None)) is None:
            continue
        if alias.endswith(".bias"):
            weights[name] = tensor  # transformers uses the alias, if the two differ.
        elif not np.array_equal(weights.setdefault(name, tensor), tensor):
            raise InputError(
                f"{source} has an untied decoder, as with tie_word_embeddings=false: {alias} "
                "differs from the token table, and our MLM head uses that table."
            )


def _heads_in(
    weights: Tensors, theirs: dict[str, Any], family: Family, arch: Architecture
) -> Heads:
    """The heads that their tensors hold."""

    def has(head: str, task: Heads) -> bool:
        modules = (x for ours, x in family.modules_with(task).items() if ours.split("/")[0] == head)
        return any(f"{name}.{leaf}" in weights for name in modules for leaf in ("weight", "bias"))

    def is_meant(head: str) -> bool:
        """Whether the tensors are this head's, where heads share a name. Google's classify."""
        classes = theirs.get("architectures") or [TASK_CLASSES["classifier"]]
        is_shared = list(family.modules.values()).count(family.modules.get(head, "")) > 1
        return any(str(name).endswith(TASK_CLASSES[head]) for name in classes) or not is_shared

    tasks = tuple(head for head in TASK_CLASSES if has(head, (head,)) and is_meant(head))
    found = {*tasks, *(head for head in HEADS if head not in TASK_CLASSES and has(head, tasks))}
    # A pooler that is needed and missing is then reported.
    found |= {needed for head in found for needed in with_pooler(head, arch)}
    return tuple(head for head in HEADS if head in found)


def _labels(
    weights: Tensors, theirs: dict[str, Any], family: Family, heads: Heads, source: str
) -> tuple[str, ...]:
    if (head := next((head for head in heads if HEADS[head].has_labels), None)) is None:
        return ()
    count = len(weights.get(family.their_name((head, "kernel"), heads), ()))
    names = theirs.get("id2label") or {str(index): f"LABEL_{index}" for index in range(count)}
    if set(names) != set(map(str, range(count))):
        raise InputError(f"{source}: id2label does not name the classifier's {count} outputs.")
    return tuple(str(names[str(index)]) for index in range(count))


def _take_params(weights: Tensors, module: Bert, family: Family, source: str) -> Params:
    """The module's params, in our layout. Their tensors are removed from `weights`."""
    shapes = traverse_util.flatten_dict(module.param_shapes())
    names = {path: family.their_name(path, module.heads) for path in shapes}
    if missing := [name for name in names.values() if name not in weights]:
        raise InputError(
            f"{source} lacks weights that its config ({module.arch.num_layers} layers) calls for: "
            f"{_first_few(missing)}."
        )
    params = {}
    for path, name in names.items():
        weight, expected = weights.pop(name), their_shape(path, shapes[path].shape)
        if weight.shape != expected:
            raise InputError(f"{source}: {name} is {weight.shape}, but its config says {expected}.")
        if weight.dtype.kind in "iub":
            raise InputError(f"{source}: {name} is {weight.dtype}; quantized weights are not read.")
        params[path] = to_ours(path, weight, shapes[path].shape)
    return traverse_util.unflatten_dict(params)


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
