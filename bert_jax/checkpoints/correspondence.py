"""How our weights and config keys correspond to those of transformers' BERT, in both directions."""

import math

import numpy as np

from bert_jax.model import Architecture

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
# How a fine-tuned model reads its input. transformers carries this part of config.json unread.
OUR_SECTION = "bert_jax"
TASK_SETTINGS = (
    *("task", "curriculum.seq_lengths", "curriculum.fractions", "data.text_columns"),
    *("data.label_column", "data.regression", "data.window_step", "data.max_question_length"),
    *("data.max_answer_length", "data.document_context"),
)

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


def their_config(arch: Architecture) -> dict[str, object]:
    config = {theirs: getattr(arch, ours) for ours, theirs in CONFIG_KEYS.items()}
    return config | {"model_type": "bert", "hidden_act": ACTIVATIONS[arch.activation][0]}
