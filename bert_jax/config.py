"""Every config key, with its default, its meaning and its check.

A config file starts from `defaults()` and states its differences. Keys marked `free` leave the
mathematics alone, so they may change when a run resumes. A key takes None if that is its default,
or if it is marked `optional`.
"""

import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from bert_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Kind:
    """The values that a key accepts."""

    description: str
    type: type
    accepts: Callable[[Any], bool] = lambda value: True
    item: "Kind | None" = None

    def convert(self, value: Any) -> Any:
        """The value in its canonical type. Raises ValueError if it is not of this kind."""
        if self.item is not None:
            items = value if isinstance(value, list | tuple) else [value]
            value = tuple(None if item is None else self.item.convert(item) for item in items)
        elif self.type is float and isinstance(value, numbers.Real) and type(value) is not bool:
            value = float(value)
        elif self.type is int and isinstance(value, numbers.Real) and type(value) is not bool:
            value = int(float(value)) if float(value).is_integer() else value
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        if type(value) is not self.type or not self.accepts(value):
            raise ValueError(value)
        return value


def one_of(*names: str) -> Kind:
    return Kind(f"one of {', '.join(names)}", str, lambda value: value in names)


def tuple_of(item: Kind, description: str, most: float = math.inf) -> Kind:
    return Kind(
        f"a tuple of {description}",
        tuple,
        lambda values: 0 < len(values) <= most and None not in values,
        item,
    )


def each_phase(item: Kind, required: bool = False) -> Kind:
    return Kind(
        f"a tuple with {item.description} for each phase",
        tuple,
        lambda values: bool(values) and not (required and None in values),
        item,
    )


SWITCH = Kind("True or False", bool)
PATH = Kind("a path", str, bool)
NAME = Kind("a name", str, bool)
INTEGER = Kind("a whole number", int)
COUNT = Kind("a whole number above 0", int, lambda value: value > 0)
NATURAL = Kind("a whole number from 0", int, lambda value: value >= 0)
SEED = Kind("a whole number from 0 to 2**31 - 1", int, lambda value: 0 <= value < 2**31)
LENGTH = Kind("a whole number from 8", int, lambda value: value >= 8)
DEPTH = Kind("a whole number from 1 to 1,000", int, lambda value: 0 < value <= 1_000)
POSITIVE = Kind("a number above 0", float, lambda value: 0 < value < math.inf)
NON_NEGATIVE = Kind("a number from 0", float, lambda value: 0 <= value < math.inf)
SHARE = Kind("a number from 0 to 1", float, lambda value: 0 <= value <= 1)
BELOW_ONE = Kind("a number from 0 to below 1", float, lambda value: 0 <= value < 1)
WARMUP = Kind(
    "a whole number of steps or a share below 1",
    float,
    lambda value: 0 <= value < 1 or (value >= 1 and value.is_integer()),
)
DECAY = one_of("linear", "cosine", "sqrt", "constant")


@dataclasses.dataclass(frozen=True)
class Key:
    default: Any
    kind: Kind
    meaning: str
    free: bool = False
    optional: bool = False


# fmt: off
KEYS: dict[str, Key] = {
    "seed": Key(0, SEED, "Decides the initial weights, the data order, the masks and dropout."),
    "task": Key(None, NAME, "What to fine-tune on. None: pre-training."),
    "init_from": Key(None, PATH, "A model whose weights start the run.", free=True),

    "data.path": Key(None, PATH, "The prepared corpus, or a task's folder.", free=True),
    "data.train": Key(None, PATH, "The training file, in place of the folder's.", free=True),
    "data.dev": Key(None, PATH, "The dev file, in place of the folder's.", free=True),
    "data.encoding": Key("utf-8", NAME, "Of a task's files without a byte-order mark.", free=True),
    "data.train_limit": Key(None, COUNT, "Use only this many examples from the file's start."),
    "data.dev_limit": Key(None, COUNT, "The same for dev."),
    "data.text_columns": Key(
        None, tuple_of(NAME, "one or two names", 2),
        "Where `classify` finds the text or the pair. None: by their usual names."),
    "data.label_column": Key(
        None, NAME, "Where `classify` and `ner` find labels. In a CoNLL file, a number from 1."),
    "data.regression": Key(False, SWITCH, "The labels of `classify` are numbers to predict."),
    "data.window_step": Key(128, COUNT, "Tokens from one window of a long text to the next."),
    "data.max_question_length": Key(64, COUNT, "The most tokens that are kept of a question."),
    "data.max_answer_length": Key(30, COUNT, "The most tokens in a predicted answer."),
    "data.document_context": Key(False, SWITCH, "A tagger sees a document's sentences together."),
    "data.short_rate": Key(0.1, SHARE, "Share of examples that aim at a shorter, random length."),
    "data.pack": Key(False, SWITCH, "Put several short examples in one row."),
    "data.max_examples_per_row": Key(8, COUNT, "The most examples in a packed row."),
    "data.threads": Key(4, COUNT, "Threads on each host that build batches ahead.", free=True),

    "objective.nsp": Key(True, SWITCH, "Next-sentence prediction. If off, B always follows A."),
    "objective.full_sentences": Key(
        False, SWITCH, "RoBERTa's rows: no pairs, but whole sentences across documents."),

    "masking.rate": Key(0.15, SHARE, "Share of an example's tokens that are chosen as targets."),
    "masking.mask": Key(0.8, SHARE, "Share of the chosen tokens that become `[MASK]`."),
    "masking.random": Key(0.1, SHARE, "Share that become a random token. The rest stay."),
    "masking.whole_word": Key(False, SWITCH, "Choose a word's pieces together."),
    "masking.copies": Key(
        None, COUNT, "Cycle through this many fixed sets of pairs and masks. None: always fresh."),

    # An architecture key that is None takes the value of `init_from`, or else the one named.
    "model.num_layers": Key(None, DEPTH, "L. None: 12."),
    "model.hidden_size": Key(None, COUNT, "H. None: 768."),
    "model.num_heads": Key(None, COUNT, "A. None: one for every 64 of H."),
    "model.intermediate_size": Key(None, COUNT, "Width of the feed-forward layer. None: 4H."),
    "model.vocab_size": Key(None, COUNT, "Rows of the token table. None: the tokenizer's size."),
    "model.max_positions": Key(None, COUNT, "Rows of the position table. None: 512."),
    "model.num_segments": Key(None, COUNT, "Rows of the segment table. None: 2."),
    "model.activation": Key(
        None, one_of("gelu", "gelu_tanh", "relu"), "None: `gelu`, the exact form with erf."),
    "model.layer_norm_epsilon": Key(None, POSITIVE, "None: 1e-12."),
    "model.direction": Key(
        None, one_of("both", "left_to_right", "right_to_left"),
        "What attention sees. One direction pre-trains as a language model. None: `both`."),
    "model.dropout": Key(0.1, BELOW_ONE, "Dropout on the embeddings and on each sublayer."),
    "model.attention_dropout": Key(0.1, BELOW_ONE, "Dropout on the attention probabilities."),
    "model.init_scale": Key(0.02, POSITIVE, "Scale of the truncated normal that weights start as."),
    "model.dense_init_scale": Key(None, POSITIVE, "Another scale for the dense kernels alone."),

    "readout.layers": Key(
        (-1,), tuple_of(INTEGER, "layer numbers"),
        "The layers that a task's head reads. 0 is the embeddings, and -1 the last."),
    "readout.weighted_sum": Key(False, SWITCH, "Learn a sum of them, instead of concatenating."),
    "readout.bilstm": Key(False, SWITCH, "Put a new two-layer BiLSTM under the head."),
    "readout.bilstm_size": Key(384, COUNT, "Its width in each direction."),
    "readout.frozen": Key(False, SWITCH, "Leave the encoder as it is, and run it only once."),
    "readout.twin": Key(
        None, PATH, "A model of the opposite direction, whose layers are read too.", free=True),

    "train.steps": Key(
        1_000_000, COUNT, "Optimizer steps over all phases. None: from the epochs.", optional=True),
    "train.epochs": Key(None, POSITIVE, "Passes over a task's data, if the steps are None."),
    "train.batch_size": Key(256, COUNT, "Examples in a step, or rows with `data.pack`. Global."),
    "train.learning_rate": Key(1e-4, POSITIVE, "The peak rate."),
    "train.warmup": Key(10_000.0, WARMUP, "Steps up to the peak; below 1, a share of the steps."),
    "train.decay": Key("linear", DECAY, "How the rate falls to 0 after the peak."),
    "train.dtype": Key(
        None, one_of("float32", "bfloat16"),
        "Type of the matrix products. None: bfloat16 on accelerators, float32 on CPUs."),
    "train.accumulation": Key(1, COUNT, "Micro-batches that a step is split into.", free=True),
    "train.remat": Key(False, SWITCH, "Recompute each layer in the backward pass.", free=True),
    "train.log_every": Key(100, COUNT, "Steps between rows of metrics.", free=True),
    "train.checkpoint_every": Key(5_000, COUNT, "Steps between checkpoints.", free=True),
    "train.keep_last": Key(3, COUNT, "How many of the newest checkpoints are kept.", free=True),
    "train.keep_every": Key(
        100_000, NATURAL, "Also save and keep every multiple of this step. 0: none.", free=True),
    "train.profile_at": Key(None, COUNT, "Trace five steps, starting with this one.", free=True),
    "train.compilation_cache": Key(
        None, PATH,
        "Folder for compiled steps, or `off`. None: in a `gs://` workdir, else in the local cache.",
        free=True),

    "eval.every": Key(
        5_000, COUNT, "Steps between evaluations. None: a task's epoch.", free=True, optional=True),
    "eval.batches": Key(16, NATURAL, "The most batches in one evaluation. 0: none.", free=True),

    "optimizer.name": Key(
        "adamw", one_of("adamw", "google_adam", "lamb"),
        "`google_adam` is AdamW without bias correction."),
    "optimizer.beta1": Key(0.9, BELOW_ONE, "Decay of the gradient's running mean."),
    "optimizer.beta2": Key(0.999, BELOW_ONE, "Decay of its running square."),
    "optimizer.epsilon": Key(1e-6, POSITIVE, "Added to the root of the running square."),
    "optimizer.weight_decay": Key(0.01, NON_NEGATIVE, "On all but biases and LayerNorm."),
    "optimizer.clip_norm": Key(1.0, NON_NEGATIVE, "Largest global gradient norm. 0: no limit."),

    "curriculum.seq_lengths": Key((128, 512), each_phase(LENGTH, True), "Each phase's row length."),
    "curriculum.fractions": Key((0.9, 0.1), each_phase(SHARE, True), "Its share of the steps."),
    # In these, None for a phase or for the whole key means the value under `train`.
    "curriculum.batch_sizes": Key(None, each_phase(COUNT), "Its own `train.batch_size`."),
    "curriculum.accumulations": Key(
        None, each_phase(COUNT), "Its own `train.accumulation`.", free=True),
    "curriculum.remats": Key(None, each_phase(SWITCH), "Its own `train.remat`.", free=True),
    "curriculum.learning_rates": Key(
        None, each_phase(POSITIVE), "Its own `train.learning_rate`; starts a new schedule."),
    "curriculum.warmups": Key(
        None, each_phase(WARMUP), "Its own `train.warmup`; starts a new schedule."),
    "curriculum.decays": Key(
        None, each_phase(DECAY), "Its own `train.decay`; starts a new schedule."),

    "mesh.fsdp": Key(
        None, COUNT,
        "Devices that split the weights and the batch. None: 8 where that is faster, else 1.",
        free=True),
    "mesh.tensor": Key(1, COUNT, "Devices that split the heads and the feed-forward.", free=True),
}
# fmt: on

# Keys, or their beginnings, that only one kind of run reads.
_ONLY_PRETRAINING = (
    *("data.short_rate", "data.pack", "data.max_examples_per_row"),
    *("objective.", "masking.", "eval.batches"),
)
_ONLY_FINETUNING = (
    *("data.train", "data.dev", "data.encoding", "data.text_columns", "data.label_column"),
    *("data.regression", "data.window_step", "data.max_question_length", "data.max_answer_length"),
    *("data.document_context", "readout.", "train.epochs"),
)


def defaults() -> ConfigDict:
    """A locked config that holds every key's default."""
    config = ConfigDict(type_safe=False)
    for name, key in KEYS.items():
        assign(config, name, key.default)
    return config.lock()


def assign(config: ConfigDict, name: str, value: Any) -> None:
    """Sets a key by its dotted name."""
    section, _, field = name.rpartition(".")
    if section and section not in config:
        config[section] = ConfigDict(type_safe=False)
    (config[section] if section else config)[field] = value


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """The values by dotted name."""
    flat = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat.update({f"{name}.{inner}": leaf for inner, leaf in flatten(value).items()})
        else:
            flat[name] = value
    return flat


def find_key(name: str) -> Key:
    if name not in KEYS:
        nearest = difflib.get_close_matches(name, KEYS, n=1, cutoff=0)[0]
        raise InputError(f"There is no config key {name}. Did you mean {nearest}?")
    return KEYS[name]


def checked(config: ConfigDict | Mapping[str, Any], changes: Mapping[str, Any] = {}) -> ConfigDict:
    """A locked copy with `changes` made, absent keys at their defaults and every value checked."""
    result = defaults()
    for name, value in {**flatten(config), **changes}.items():
        key = find_key(name)
        if value is not None or not (key.optional or key.default is None):
            try:
                value = key.kind.convert(value)
            except ValueError:
                raise InputError(f"{name} must be {key.kind.description}, not {value!r}.") from None
        assign(result, name, value)
    if result.masking.mask + result.masking.random > 1 + 1e-9:
        raise InputError("masking.mask and masking.random add up to more than 1.")
    _refuse_keys_without_effect(result)
    return result


def _refuse_keys_without_effect(config: ConfigDict) -> None:
    unread = _ONLY_FINETUNING if config.task is None else _ONLY_PRETRAINING
    for name, value in flatten(config).items():
        if name.startswith(unread) and value != KEYS[name].default:
            kind = "pre-training" if config.task is None else "fine-tuning"
            raise InputError(f"{name} is {value!r}, but it has no effect in {kind}.")
