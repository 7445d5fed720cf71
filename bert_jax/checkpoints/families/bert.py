"""transformers' BERT: how its config, classes and tensors map to ours, in both directions."""

import math
from typing import Any

import numpy as np

from bert_jax.checkpoints.weight_files import Weights as Tensors
from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.model.heads import READ_THE_POOLER

WeightPath = tuple[str, ...]

CONFIG_KEYS = {
    "num_layers": "num_hidden_layers",
    "hidden_size": "hidden_size",
    "num_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "vocab_size": "vocab_size",
    "max_positions": "max_position_embeddings",
    "num_segments": "type_vocab_size",
    "activation": "hidden_act",
    "layer_norm_epsilon": "layer_norm_eps",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "init_scale": "initializer_range",
}
# Ours, and their names for it. The first is the one we write.
ACTIVATIONS = {
    "gelu": ("gelu", "gelu_python"),
    "gelu_tanh": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate"),
    "relu": ("relu",),
}
TASK_CLASSES = {
    "classifier": "BertForSequenceClassification",
    "choice": "BertForMultipleChoice",
    "tagger": "BertForTokenClassification",
    "span": "BertForQuestionAnswering",
}
_PRETRAINING_CLASSES = {
    ("mlm", "nsp"): "BertForPreTraining",
    ("mlm",): "BertForMaskedLM",
    ("nsp",): "BertForNextSentencePrediction",
    (): "BertModel",
}
# Settings that make a model something other than BERT unless they have these values.
_PLAIN_BERT = {
    "model_type": "bert",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
}
_SEVERAL_LABELS = "multi_label_classification"
BUFFERS = ("embeddings.position_ids", "embeddings.token_type_ids")

_TABLES = {"tokens": "word", "positions": "position", "segments": "token_type"}
_MODULES = {
    "embeddings/norm": "embeddings.LayerNorm",
    "attention/query": "attention.self.query",
    "attention/key": "attention.self.key",
    "attention/value": "attention.self.value",
    "attention/output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "feed_forward/expand": "intermediate.dense",
    "feed_forward/contract": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
    "pooler/dense": "pooler.dense",
    "mlm": "cls.predictions",
    "mlm/dense": "cls.predictions.transform.dense",
    "mlm/norm": "cls.predictions.transform.LayerNorm",
    "nsp": "cls.seq_relationship",
    "classifier": "classifier",
    "choice": "classifier",
    "tagger": "classifier",
    "span": "qa_outputs",
}


def their_name(path: WeightPath) -> str:
    """Without the `bert.` prefix."""
    *module, leaf = path
    if leaf in _TABLES:
        return f"embeddings.{_TABLES[leaf]}_embeddings.weight"
    prefix = ""
    if module[0] == "encoder":
        prefix, module = f"encoder.layer.{module[1].removeprefix('layer_')}.", module[2:]
    return f"{prefix}{_MODULES['/'.join(module)]}.{'bias' if leaf == 'bias' else 'weight'}"


def their_shape(path: WeightPath, shape: tuple[int, ...]) -> tuple[int, ...]:
    """They have no axis for the heads, and their kernels are [out, in]."""
    if path[-1] == "kernel":
        inputs = 2 if path[-2] == "output" else 1
        return math.prod(shape[inputs:]), math.prod(shape[:inputs])
    return (math.prod(shape),) if path[-1] == "bias" else shape


def to_theirs(path: WeightPath, weight: np.ndarray) -> np.ndarray:
    shape = their_shape(path, weight.shape)
    laid_out = weight.reshape(shape[::-1]).T if path[-1] == "kernel" else weight.reshape(shape)
    return np.ascontiguousarray(laid_out)


def to_ours(path: WeightPath, weight: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    laid_out = weight.T if path[-1] == "kernel" else weight
    return np.ascontiguousarray(laid_out, np.float32).reshape(shape)


def their_config(arch: Architecture, heads: tuple[str, ...]) -> dict[str, Any]:
    """Refuses a model that has changed any key which their config lacks."""
    plain, known = Architecture().fixed_by_weights(), {f"model.{name}" for name in CONFIG_KEYS}
    for name, value in arch.fixed_by_weights().items():
        # Their BERT has a segment table, however small.
        if (name not in known or value == 0) and value != plain.get(name):
            raise InputError(f"Cannot export: {name} is {value}, unlike transformers' BERT.")
    classes = [name for head, name in TASK_CLASSES.items() if head in heads]
    if len(classes) > 1:
        raise InputError(
            f"Cannot export: no class of transformers is both {' and '.join(classes)}."
        )
    pretraining = _PRETRAINING_CLASSES[tuple(head for head in heads if head in ("mlm", "nsp"))]
    return {
        "architectures": classes or [pretraining],
        **{theirs: getattr(arch, ours) for ours, theirs in CONFIG_KEYS.items()},
        "model_type": "bert",
        "hidden_act": ACTIVATIONS[arch.activation][0],
    }


def stored_name(path: WeightPath, their_class: str) -> str:
    is_nested = their_class != "BertModel" and path[0] in ("embeddings", "encoder", "pooler")
    return ("bert." if is_nested else "") + their_name(path)


def our_architecture(theirs: dict[str, Any], source: str) -> Architecture:
    for name, plain in _PLAIN_BERT.items():
        if theirs.get(name, plain) not in (plain, None):
            raise InputError(
                f"{source} is not a plain BERT: {name} is {theirs[name]!r}, not {plain!r}."
            )
    for name in ("num_hidden_layers", "hidden_size", "num_attention_heads"):
        if name not in theirs:
            raise InputError(f"{source} is not a BERT: its config has no {name}.")
    model = {ours: theirs[name] for ours, name in CONFIG_KEYS.items() if name in theirs}
    named = model.get("activation", "gelu")
    known = (ours for ours, names in ACTIVATIONS.items() if named in names)
    try:
        return Architecture.from_config(
            checked({"model": model | {"activation": next(known, named)}}).model
        )
    except InputError as error:
        raise InputError(f"{source}: its config does not suit: {error}") from None


def merge_tied_weights(weights: Tensors, source: str) -> None:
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


def heads_in(weights: Tensors, theirs: dict[str, Any]) -> tuple[str, ...]:
    def has(prefix: str) -> bool:
        return any(name.startswith(prefix) for name in weights)

    prefixes = {"pooler": "pooler.", "mlm": "cls.predictions.", "nsp": "cls.seq_relationship."}
    heads = [head for head, prefix in (prefixes | {"span": "qa_outputs."}).items() if has(prefix)]
    # Our classifier chooses one label, so one that was trained to choose several is not taken.
    if "classifier.weight" in weights and theirs.get("problem_type") != _SEVERAL_LABELS:
        # Three heads share that name. Google's checkpoints, which name no class, only classify.
        classes = theirs.get("architectures") or [TASK_CLASSES["classifier"]]
        heads += [
            head
            for head in ("classifier", "choice", "tagger")
            if any(str(name).endswith(TASK_CLASSES[head]) for name in classes)
        ][:1]
    if "pooler" not in heads and set(heads) & set(READ_THE_POOLER):
        heads.insert(0, "pooler")  # So that it is reported as missing.
    return tuple(heads)
