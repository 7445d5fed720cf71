"""The settings by which a task turns text into examples, and the examples themselves."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from bert_jax.config.behavior import OLDEST
from bert_jax.config.kinds import COUNT, NAME, SWITCH, Kind, tuple_of
from bert_jax.config.registry import read
from bert_jax.config.schema import FINETUNING, key, settings
from bert_jax.data.inputs import Input
from bert_jax.tokenization import Tokenizer

_NAMES = tuple_of(NAME, "names")
CONDITIONS = tuple_of(Kind("", str, lambda value: "=" in value), "conditions like COLUMN=VALUE")


@settings("data", read_in=FINETUNING)
class InputSettings:
    """The keys that say how a task reads its text. A fine-tuned model and its export keep them."""

    text_columns: tuple[str, ...] | None = key(
        None,
        tuple_of(NAME, "one or two names", 2),
        "Where `classify` finds the text or the pair. None: by their usual names.",
    )
    label_column: str | None = key(
        None, NAME, "Where `classify` and `ner` find labels: a name, or for tags a number from 1."
    )
    regression: bool = key(False, SWITCH, "The labels of `classify` are numbers to predict.")
    window_step: int = key(128, COUNT, "Tokens from one window of a long text to the next.")
    max_question_length: int = key(64, COUNT, "The most tokens that are kept of a question.")
    max_answer_length: int = key(30, COUNT, "The most tokens in a predicted answer.")
    document_context: bool = key(False, SWITCH, "A tagger sees a document's sentences together.")
    multi_label: bool | None = key(
        None, SWITCH, "A text of `classify` has any number of labels. False: `a|b` is one label."
    )
    label_columns: tuple[str, ...] | None = key(
        None, _NAMES, "With that, a column of 0s and 1s for each label. None: all such columns."
    )
    ignore_labels: tuple[str, ...] | None = key(
        None, _NAMES, "Leave out the rows of a table that have these labels, such as -1."
    )
    word_column: str | None = key(
        None, NAME, "Where `ner` finds the words or the text: a name, or a number from 1."
    )
    label_separator: str | None = key(
        None, NAME, "Between the labels in a cell, or `space`. None: `|`, `;` or `,`."
    )
    label_ticks: bool | None = key(
        None, SWITCH, "A list of labels has a 0 or 1 for each. None: as the training file shows."
    )
    unused_columns: tuple[str, ...] | None = key(
        None, _NAMES, "Columns to pass over, although they look as if they mattered."
    )
    dev_rows: tuple[str, ...] | None = key(
        None, CONDITIONS, "Score only the rows that have these values, as in `split=dev`."
    )


class Forward(NamedTuple):
    """Runs the model, for a task whose `decode` needs more than its examples' logits."""

    logits: Callable[[Sequence[Input]], Sequence[Float[np.ndarray, "..."]]]
    mesh: Mesh | None = None  # None: this process's devices


@dataclasses.dataclass(frozen=True)
class Setup:
    """The settings that turn text into inputs, and logits into predictions."""

    config: ConfigDict
    tokenizer: Tokenizer
    labels: tuple[str, ...] = ()
    null_threshold: float = 0.0  # on null odds, or on the logit of each of several labels
    model: Forward = None  # type: ignore[assignment]  # It is there for `decode`.

    def __post_init__(self) -> None:
        if self.config.behavior_version == OLDEST:  # A stored run cuts pairs as it began.
            vars(self)["tokenizer"] = copy.copy(self.tokenizer)
            self.tokenizer.template = dataclasses.replace(self.tokenizer.template, favors_a=True)

    @functools.cached_property
    def inputs(self) -> InputSettings:
        return read(InputSettings, self.config)

    @functools.cached_property
    def label_numbers(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels)}

    @functools.cached_property
    def length(self) -> int:
        return self.config.curriculum.seq_lengths[0]


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Example:
    """One training example. A long record makes several, one for each window."""

    inputs: tuple[Input, ...]
    label: Any = 0.0  # a number or a vector. In a batch: `labels` and `weights`, a slot for each.
    targets: Int[np.ndarray, " s"] | None = None  # in a batch: `targets`, 0 at the padding
    record: int = 0  # the index of its record
    window_start: int = 0  # in tokens of the record's long text
    group: int = 0  # Each batch is drawn from one group.
