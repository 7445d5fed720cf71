"""Reading released weights from any supported file, with PyTorch's names and axis order."""

import importlib.util
import logging
import os
import re
from collections.abc import Callable, Mapping

import numpy as np
import safetensors.numpy
from flax import serialization, traverse_util

from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.errors import InputError
from bert_jax.storage import files, links

log = logging.getLogger(__name__)

Weights = dict[str, np.ndarray]
Reader = Callable[[files.Path], Weights]

_TORCH, _FLAX = "pytorch_model.bin", "flax_model.msgpack"
_TF_CHECKPOINT = "bert_model.ckpt"
_TF_RENAMES = {
    r"layer_(\d+)": r"layer/\1",
    r"_embeddings$": "_embeddings/weight",
    r"^cls/squad/": "qa_outputs/",
    r"^output_": "classifier/output_",
    r"output_weights$": "weight",
    r"output_bias$": "bias",
}
_TF_TRAINING_STATE = re.compile(
    r"global_step|/(adam_[mv]|Adam\w*|LAMB\w*)$|^beta\d_power|loss_scale"
)


def read_weights(folder: ModelFolder) -> Weights:
    """Reads the first kind of weight file that the folder has. Names lose any `bert.` prefix."""
    readers = _model_readers()
    if not _has_torch() and not _shards(folder, "model.safetensors") and folder.file(_FLAX):
        log.info("%s: without PyTorch, %s is read, and not any %s.", folder.name, _FLAX, _TORCH)
        del readers[_TORCH]
    return {_pytorch_name(key): value for key, value in _read_first(folder, readers).items()}


def has_weights(folder: ModelFolder) -> bool:
    return any(_shards(folder, name) for name in _model_readers())


def read_adapter_weights(folder: ModelFolder) -> Weights:
    readers: dict[str, Reader] = {
        "adapter_model.safetensors": safetensors.numpy.load_file,
        "adapter_model.bin": _read_torch,
    }
    return _read_first(folder, readers)


def _model_readers() -> dict[str, Reader]:
    """By the file's name. The two that transformers reads come first, in its order."""
    return {
        "model.safetensors": safetensors.numpy.load_file,
        _TORCH: _read_torch,
        _FLAX: _read_flax,
        f"{_TF_CHECKPOINT}.index": _read_tensorflow,
    }


def _read_first(folder: ModelFolder, readers: Mapping[str, Reader]) -> Weights:
    for name, read in readers.items():
        weights: Weights = {}
        for path in _shards(folder, name):
            if read is _read_tensorflow:
                folder.file(f"{_TF_CHECKPOINT}.data-00000-of-00001")  # Fetched beside its index.
            try:
                weights |= read(path)
            except (InputError, MemoryError):
                raise
            except Exception as error:  # Each library has its own exception types.
                raise InputError(f"{path} cannot be read as weights: {str(error)[:300]}") from None
        if weights:
            return weights
    raise InputError(f"{folder.name} has no weights: expected one of {', '.join(readers)}.")


def _shards(folder: ModelFolder, name: str) -> list[files.Path]:
    if path := folder.file(name):
        return [path]
    index = folder.json(f"{name}.index.json") or {}
    if not isinstance(shards := index.get("weight_map", {}), dict):
        raise InputError(f"{folder.name}: {name}.index.json has no valid weight_map.")
    paths = []
    for shard in dict.fromkeys(map(str, shards.values())):
        if (path := folder.file(links.plain_name(shard, folder.name))) is None:
            raise InputError(f"{folder.name} lacks {shard}, which {name}.index.json names.")
        paths.append(path)
    return paths


def _pytorch_name(name: str) -> str:
    name = re.sub(r"\.(gamma|scale|embedding)$", ".weight", name.removeprefix("bert."))
    return re.sub(r"\.beta$", ".bias", name)


def _from_kernels(weights: Weights) -> Weights:
    """Renames and transposes TensorFlow's and Flax's [in, out] kernels to PyTorch's [out, in]."""
    return {
        re.sub(r"\.kernel$", ".weight", name): value.T if name.endswith(".kernel") else value
        for name, value in weights.items()
    }


def _read_flax(path: files.Path) -> Weights:
    tree = serialization.msgpack_restore(path.read_bytes())
    return _from_kernels(
        {k.replace("/", "."): v for k, v in traverse_util.flatten_dict(tree, sep=".").items()}
    )


def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _read_torch(path: files.Path) -> Weights:
    if not _has_torch():
        raise InputError(f"{path} is a PyTorch file, and reading it needs `pip install torch`.")
    import torch

    # weights_only refuses a pickle that would run code.
    state = torch.load(os.fspath(path), map_location="cpu", weights_only=True)
    return {name: tensor.detach().float().numpy() for name, tensor in state.items()}


def _read_tensorflow(index: files.Path) -> Weights:
    if importlib.util.find_spec("tensorflow") is None:
        raise InputError(f"{index} is a TensorFlow checkpoint: install the tf extra to read it.")
    import tensorflow as tf

    for shard in index.parent.glob(f"{_TF_CHECKPOINT}.data-*"):
        links.inside(index.parent, shard.name)
    reader = tf.train.load_checkpoint(os.fspath(index).removesuffix(".index"))
    weights = {}
    for stored in reader.get_variable_to_shape_map():
        if not _TF_TRAINING_STATE.search(stored):
            name = stored
            for pattern, replacement in _TF_RENAMES.items():
                name = re.sub(pattern, replacement, name)
            weights[name.replace("/", ".")] = reader.get_tensor(stored)
    return _from_kernels(weights)
