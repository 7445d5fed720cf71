"""Writing a folder that transformers opens."""

import json
import os
from typing import Any

import safetensors.numpy
from flax import traverse_util

from bert_jax.checkpoints import task_settings
from bert_jax.checkpoints.families import bert as family
from bert_jax.checkpoints.released_tokenizer import tokenizer_files
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.errors import InputError
from bert_jax.model import OutputLayer, Readout
from bert_jax.storage import files


def export(model: SavedModel, output: files.PathLike) -> dict[str, Any]:
    """The folder must be new, or hold part of this very export."""
    folder = files.as_path(output)
    config = _config(model)
    contents = {
        **tokenizer_files(model.tokenizer, model.config.model.max_positions),
        "model.safetensors": _weights(model, config["architectures"][0]),
        # Last, so that an interrupted export is not taken for a model.
        "config.json": json.dumps(config, indent=2).encode(),
    }
    present = files.list_dir(folder)
    for path in (path for path in present if not path.name.startswith(".")):
        if path.name not in contents or path.read_bytes() != contents[path.name]:
            raise InputError(f"--output: {folder} already holds {path.name}. Choose a new folder.")
    files.make_dir(folder)
    files.remove_partial_files(folder)
    for name, content in contents.items():
        files.write_bytes(folder / name, content)
    return {"output": os.fspath(folder), "architecture": config["architectures"][0]}


def _config(model: SavedModel) -> dict[str, Any]:
    config = family.their_config(model.module.arch, model.module.heads)
    if model.module.readout != Readout():
        raise InputError(
            "Cannot export: the heads of transformers' BERT read the last layer itself, and this "
            "model's read other layers or a BiLSTM (see its readout keys)."
        )
    if model.module.output_layer is not OutputLayer:
        raise InputError(
            f"Cannot export: the heads of transformers' BERT are linear, and the task "
            f"{model.config.task} has an output layer of its own."
        )
    config["pad_token_id"] = model.tokenizer.pad_id
    if model.labels:
        config["id2label"] = dict(enumerate(model.labels))
        config["label2id"] = {label: index for index, label in enumerate(model.labels)}
    return config | task_settings.for_export(model)


def _weights(model: SavedModel, their_class: str) -> bytes:
    weights = {
        family.stored_name(path, their_class): family.to_theirs(path, weight)
        for path, weight in traverse_util.flatten_dict(model.params).items()
    }
    return safetensors.numpy.save(weights, metadata={"format": "pt"})
