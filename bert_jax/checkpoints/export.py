"""Writing a folder that transformers opens."""

import dataclasses
import json
import os
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from bert_jax.checkpoints import task_settings
from bert_jax.checkpoints.export_family import class_heads, family_for, kept_heads
from bert_jax.checkpoints.families import Family
from bert_jax.checkpoints.families.family import Heads, to_theirs
from bert_jax.checkpoints.released_tokenizer import tokenizer_files
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.sentence_model import writing as sentence_files
from bert_jax.errors import InputError
from bert_jax.model import OutputLayer, Readout
from bert_jax.storage import files


def export(model: SavedModel, output: files.PathLike) -> dict[str, Any]:
    """Writes a model into a folder, which must be new or hold a part of this same export."""
    folder, of_vectors = files.as_path(output), sentence_files.files_for(model)
    if "embed" in model.params:  # Those weights have files of their own.
        others = {part: weights for part, weights in model.params.items() if part != "embed"}
        model = dataclasses.replace(model, params=others)
    family, has_segments = family_for(model), model.module.arch.num_segments > 1
    _check_readout(model)
    config, heads = _config(model, family), kept_heads(model, family)
    if (padding := family.padding_id(config, heads)) not in (None, model.tokenizer.pad_id):
        raise InputError(
            f"Cannot export: transformers' {family.name} takes token {padding} for padding, and "
            f"this model's tokenizer pads with {model.tokenizer.pad_id}."
        )
    length = task_settings.length_for_export(model)
    contents = {
        **tokenizer_files(model.tokenizer, length, has_segments, family.model_type),
        **of_vectors,
        "model.safetensors": _safetensors(model, family, heads, config),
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


def _config(model: SavedModel, family: Family) -> dict[str, Any]:
    config: dict[str, Any] = {
        "architectures": [family.name + family.classes[class_heads(model, family)]]
    }
    config |= family.their_config(model.module.arch, model.tokenizer)
    if model.labels:
        config["id2label"] = dict(enumerate(model.labels))
        config["label2id"] = {label: index for index, label in enumerate(model.labels)}
    return config | sentence_files.config_for(model.module.arch) | task_settings.for_export(model)


def _safetensors(model: SavedModel, family: Family, heads: Heads, config: dict[str, Any]) -> bytes:
    tensors = {
        family.their_name(path, heads): to_theirs(path, np.asarray(weight))
        for path, weight in traverse_util.flatten_dict(model.params).items()
        if path[0] in ("embeddings", "encoder", *heads)
    }
    family.pack(tensors, config)
    prefix = f"{family.prefix}." if class_heads(model, family) else ""
    stored = {
        (prefix if family.is_in_base_model(name) else "") + name: np.ascontiguousarray(tensor)
        for name, tensor in tensors.items()
    }
    return safetensors.numpy.save(stored, metadata={"format": "pt"})
