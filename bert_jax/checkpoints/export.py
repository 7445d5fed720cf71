"""Writing a folder that transformers opens."""

import json
import os
from typing import Any

import safetensors.numpy
from flax import traverse_util

from bert_jax.checkpoints import correspondence
from bert_jax.checkpoints.released_tokenizer import tokenizer_files
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config import defaults, flatten
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Readout
from bert_jax.model.architecture import FIXED_BY_WEIGHTS
from bert_jax.storage import files

_PRETRAINING_CLASSES = {
    ("mlm", "nsp"): "BertForPreTraining",
    ("mlm",): "BertForMaskedLM",
    ("nsp",): "BertForNextSentencePrediction",
    (): "BertModel",
}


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
    heads = model.module.heads
    plain = Architecture.from_config(defaults().model)
    for name in set(FIXED_BY_WEIGHTS) - set(correspondence.CONFIG_KEYS):
        if (value := getattr(model.module.arch, name)) != getattr(plain, name):
            raise InputError(f"Cannot export: model.{name} is {value}, unlike transformers' BERT.")
    if model.module.readout != Readout():
        raise InputError(
            "Cannot export: the heads of transformers' BERT read the last layer itself, and this "
            "model's read other layers or a BiLSTM (see its readout keys)."
        )
    classes = [name for head, name in correspondence.TASK_CLASSES.items() if head in heads]
    if len(classes) > 1:
        raise InputError(
            f"Cannot export: no class of transformers is both {' and '.join(classes)}."
        )
    pretraining = _PRETRAINING_CLASSES[tuple(head for head in heads if head in ("mlm", "nsp"))]
    config: dict[str, Any] = {
        "architectures": classes or [pretraining],
        **correspondence.their_config(model.module.arch),
        "pad_token_id": model.tokenizer.pad_id,
    }
    if model.labels:
        config["id2label"] = dict(enumerate(model.labels))
        config["label2id"] = {label: index for index, label in enumerate(model.labels)}
    if model.config.task is not None:
        ours = flatten(model.config)
        settings = {name: ours[name] for name in correspondence.TASK_SETTINGS}
        config[correspondence.OUR_SECTION] = {**settings, "null_threshold": model.null_threshold}
    return config


def _weights(model: SavedModel, their_class: str) -> bytes:
    weights = {}
    for path, weight in traverse_util.flatten_dict(model.params).items():
        is_nested = their_class != "BertModel" and path[0] in ("embeddings", "encoder", "pooler")
        name = ("bert." if is_nested else "") + correspondence.their_name(path)
        weights[name] = correspondence.to_theirs(path, weight)
    return safetensors.numpy.save(weights, metadata={"format": "pt"})
