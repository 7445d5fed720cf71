"""Writing a folder that transformers opens."""

import json
import logging
import os
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from bert_jax.checkpoints import sentence_model, task_settings
from bert_jax.checkpoints.families import FAMILIES, Family
from bert_jax.checkpoints.families.family import TASK_CLASSES, Heads, to_theirs
from bert_jax.checkpoints.released_tokenizer import tokenizer_files
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.errors import InputError
from bert_jax.model import Architecture, OutputLayer, Readout
from bert_jax.model.heads import with_pooler
from bert_jax.storage import files

log = logging.getLogger(__name__)


def export(model: SavedModel, output: files.PathLike) -> dict[str, Any]:
    """The folder must be new, or hold part of this very export."""
    folder = files.as_path(output)
    family, arch = _family_for(model), model.module.arch
    _check_readout(model)
    config, heads = _config(model, family), _kept_heads(model, family)
    contents = {
        **tokenizer_files(model.tokenizer, arch.max_positions, arch.num_segments > 1),
        **sentence_model.files_for(arch),
        "model.safetensors": _weights(model, family, heads, config),
        # Last, so that an interrupted export is not taken for a model.
        "config.json": json.dumps(config, indent=2).encode(),
    }
    entries = (path for path in files.list_dir(folder) if not path.name.startswith("."))
    for path in (x for entry in entries for x in files.list_dir(entry) or [entry]):
        name = os.path.relpath(path, folder)
        if name not in contents or path.read_bytes() != contents[name]:
            raise InputError(f"--output: {folder} already holds {name}. Choose a new folder.")
    files.make_dir(folder)
    files.remove_partial_files(folder)
    for name, content in contents.items():
        files.make_dir((folder / name).parent)
        files.write_bytes(folder / name, content)
    return {"output": os.fspath(folder), "architecture": config["architectures"][0]}


def _check_readout(model: SavedModel) -> None:
    if model.module.readout != Readout():
        raise InputError(
            "Cannot export: transformers' heads read the last layer itself, and this "
            "model's read other layers or a BiLSTM (see its readout keys)."
        )
    if model.module.output_layer is not OutputLayer:
        raise InputError(
            f"Cannot export: transformers' heads are linear, and the task "
            f"{model.config.task} has an output layer of its own."
        )


def _family_for(model: SavedModel) -> Family:
    """The nearest one, if it can express the model. Otherwise the error names what it lacks."""
    uses_pooler = any("pooler" in with_pooler(h, model.module.arch) for h in _task_heads(model))

    def rank(family: Family) -> tuple[int, ...]:
        unlike = _differences(model, family)
        unused = {"model.pooler", "model.pooling"} & set(unlike)
        if uses_pooler or "none" in (model.module.arch.pooler, family.fixed.get("pooler")):
            unused = set()
        lacks_head = "replaced" in model.module.heads and ("replaced",) not in family.classes
        return (
            len(unlike) - len(unused) + lacks_head,
            len(unused),
            not family.suits(model.module.arch, model.tokenizer),
        )

    family = min(FAMILIES.values(), key=rank)
    if rank(family)[0]:
        unlike = [f"{name} is {value}" for name, value in _differences(model, family).items()]
        raise InputError(
            f"Cannot export: {', and '.join(unlike) or 'it has a discriminator'}, unlike "
            f"transformers' {family.name}, which is the nearest family."
        )
    return family


def _differences(model: SavedModel, family: Family) -> dict[str, Any]:
    """The model's keys that would come back changed."""
    theirs = family.their_config(model.module.arch, model.tokenizer) | family.required
    try:
        back = _fixed_keys(family.architecture(theirs, ""))
    except InputError:  # such as heads that are too narrow for the family's rotary positions
        back = {}
    ours = _fixed_keys(model.module.arch)
    return {name: value for name, value in ours.items() if back.get(name) != value}


def _fixed_keys(arch: Architecture) -> dict[str, Any]:
    keys = {k: v for k, v in arch.fixed_by_weights().items() if k not in sentence_model.KEYS}
    is_same_base = arch.local_rotary_base == arch.rotary_base
    return keys | ({"model.local_rotary_base": None} if is_same_base else {})


def _task_heads(model: SavedModel) -> Heads:
    return tuple(head for head in model.module.heads if head in TASK_CLASSES)


def _class_heads(model: SavedModel, family: Family) -> Heads:
    """The heads of the class to export as: the task's, or else those of pre-training."""
    known = {head for heads in family.classes for head in heads}
    own = tuple(head for head in model.module.heads if head in known)
    if (heads := _task_heads(model) or own) not in family.classes:
        names = [family.name + TASK_CLASSES.get(head, f" with {head}") for head in heads]
        what = f"both {' and '.join(names)}" if len(names) > 1 else names[0]
        raise InputError(f"Cannot export: no class of transformers is {what}.")
    return heads


def _kept_heads(model: SavedModel, family: Family) -> Heads:
    """Those that the family has a name for, and that mean the same there."""
    task = _task_heads(model)
    named = {ours.split("/")[0] for ours in family.modules_with(task)}
    if "model.pooler" in _differences(model, family):
        named -= {"pooler", "nsp"}
    if dropped := [
        head for head in model.module.heads if head in model.params and head not in named
    ]:
        log.warning("%s has no place for these heads: %s.", family.name, ", ".join(dropped))
    return tuple(head for head in model.module.heads if head in named)


def _config(model: SavedModel, family: Family) -> dict[str, Any]:
    config: dict[str, Any] = {
        "architectures": [family.name + family.classes[_class_heads(model, family)]]
    }
    config |= family.their_config(model.module.arch, model.tokenizer)
    if model.labels:
        config["id2label"] = dict(enumerate(model.labels))
        config["label2id"] = {label: index for index, label in enumerate(model.labels)}
    return config | task_settings.for_export(model)


def _weights(model: SavedModel, family: Family, heads: Heads, config: dict[str, Any]) -> bytes:
    tensors = {
        family.their_name(path, heads): to_theirs(path, np.asarray(weight))
        for path, weight in traverse_util.flatten_dict(model.params).items()
        if path[0] in ("embeddings", "encoder", *heads)
    }
    family.pack(tensors, config)
    prefix = f"{family.prefix}." if _class_heads(model, family) else ""
    stored = {
        (prefix if family.is_in_base_model(name) else "") + name: np.ascontiguousarray(tensor)
        for name, tensor in tensors.items()
    }
    return safetensors.numpy.save(stored, metadata={"format": "pt"})
