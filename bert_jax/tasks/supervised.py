"""What a kind of labelled task defines. Fine-tuning, `evaluate` and `predict` all go through it.

file --read--> records --examples--> inputs --model--> logits --decode--> predictions --> scores
"""

import abc
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from bert_jax.data.inputs import Input
from bert_jax.data.labelled.splits import Layout, Source
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tasks.task import DeviceBatch, Scalar, Scores
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

Record = TypeVar("Record")
Prediction = TypeVar("Prediction")
Logits = Float[np.ndarray, "*s outputs"]  # of one input: for each token, or for the whole


class Setup(NamedTuple):
    """What decides how text becomes inputs, and logits become predictions."""

    config: ConfigDict
    tokenizer: Tokenizer
    labels: tuple[str, ...] = ()
    null_threshold: float = 0.0

    @property
    def length(self) -> int:
        return self.config.curriculum.seq_lengths[0]


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Example:
    """The unit that a batch counts. A long record makes several, one for each window."""

    inputs: tuple[Input, ...]
    label: float = 0.0  # in a batch: `labels` and `weights`, with a slot for each example
    targets: Int[np.ndarray, " s"] | None = None  # in a batch: `targets`, 0 at the padding
    record: int = 0
    window_start: int = 0


class Supervised(abc.ABC, Generic[Record, Prediction]):
    head: ClassVar[str]
    collection: ClassVar[str]  # the key under `data` that gives a sweep its folder
    layout: Layout
    best_by: str
    dev_splits: tuple[str, ...] = ("dev",)

    def read(self, source: Source, config: ConfigDict, labelled: bool = True) -> list[Record]:
        """With `labelled`, every record must have its label. Without, labels are not checked."""
        if not (records := self._read(source, config, labelled)):
            raise InputError(f"{source} has no examples.")
        return records

    @abc.abstractmethod
    def _read(self, source: Source, config: ConfigDict, labelled: bool) -> list[Record]: ...

    @abc.abstractmethod
    def records_from(self, texts: Sequence[Any], pairs: Sequence[Any] | None) -> list[Record]:
        """The arguments of `bert.predict`."""

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        """Config keys that the training file decides, and that the model should remember."""
        return {}

    def labels_in(self, records: Sequence[Record], config: ConfigDict) -> tuple[str, ...]:
        """The names of the head's outputs, given the training data."""
        return ()

    def own_labels(self, labels: Sequence[str], model: str) -> tuple[str, ...]:
        """A model's labels in its order, as this task spells them."""
        return tuple(labels)

    def check_labels(self, records: Sequence[Record], labels: Sequence[str]) -> None:
        """Refuses a record whose label the model could never predict."""

    @abc.abstractmethod
    def examples(
        self, records: Sequence[Record], setup: Setup, training: bool
    ) -> list[Example]: ...

    def checked_examples(
        self, records: Sequence[Record], setup: Setup, training: bool = False
    ) -> list[Example]:
        examples = self.examples(records, setup, training)
        if cut := sum(any(given.tokens_cut for given in example.inputs) for example in examples):
            log.warning(f"Cut {cut:,} of {len(examples):,} example(s) to {setup.length} tokens.")
        has_pairs = any(given.b_start < len(given) for e in examples for given in e.inputs)
        if has_pairs and setup.config.model.num_segments < 2:
            raise InputError("These are pairs of texts, but model.num_segments is 1.")
        return examples

    @abc.abstractmethod
    def loss(self, logits: Float[Array, "b x outputs"], batch: DeviceBatch) -> Scalar:
        """Summed over the batch."""

    def count(self, batch: DeviceBatch) -> Scalar:
        """What that sum is divided by."""
        return batch["weights"].sum(dtype=jnp.float32)

    @abc.abstractmethod
    def decode(
        self,
        records: Sequence[Record],
        examples: Sequence[Example],
        logits: Sequence[Logits],  # of the examples' inputs, in order
        setup: Setup,
    ) -> list[Prediction]:
        """One prediction for each record."""

    @abc.abstractmethod
    def scores(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> Scores:
        """On a scale of 100."""

    def dev_scores(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> Scores:
        """While training, where anything that is tuned on dev may be tuned first."""
        return self.scores(records, predictions)

    @abc.abstractmethod
    def output_names(self, output: files.Path, is_folder: bool, source: Source) -> list[files.Path]:
        """The files that `--output` stands for."""

    @abc.abstractmethod
    def output_texts(
        self, records: Sequence[Record], predictions: Sequence[Prediction], first: files.Path
    ) -> list[str]:
        """What goes into those files, of which `first` is the first."""

    @abc.abstractmethod
    def read_predictions(self, source: Source, records: Sequence[Record]) -> list[Prediction]:
        """The way back from the first of those files."""

    def predict(
        self,
        records: Sequence[Record],
        examples: Sequence[Example],
        setup: Setup,
        logits_of: Callable[[Sequence[Input], str], Sequence[Logits]],
    ) -> list[Prediction]:
        logits = logits_of([given for example in examples for given in example.inputs], self.head)
        return self.decode(records, examples, logits, setup)


def no_label(where: str) -> InputError:
    return InputError(f"{where} has no label. For data without labels, use `bert-jax predict`.")


def strings(values: Sequence[Any], name: str) -> list[str]:
    if wrong := [index for index, value in enumerate(values) if not isinstance(value, str)]:
        raise InputError(f"{name}[{wrong[0]}] is not a string.")
    return list(values)
