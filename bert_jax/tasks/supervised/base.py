"""What a kind of labelled task defines. Fine-tuning, `evaluate` and `predict` all go through it.

file --read--> records --examples--> inputs --model--> logits --decode--> predictions --> scores
"""

import abc
import dataclasses
import functools
import json
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from bert_jax.config.kinds import COUNT, NAME, SWITCH, tuple_of
from bert_jax.config.registry import Slot, read
from bert_jax.config.schema import FINETUNING, Config, key, settings
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.inputs import Input
from bert_jax.data.labelled.copies import text_key
from bert_jax.data.labelled.splits import Layout, Source
from bert_jax.errors import InputError
from bert_jax.model import OutputLayer
from bert_jax.storage import files
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.objectives.teacher import Teaching
from bert_jax.tasks.scores import Scores
from bert_jax.tasks.scores.analysis import Tables
from bert_jax.tasks.supervised.weighting import Weighting, balancing
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

Record = TypeVar("Record")
Prediction = TypeVar("Prediction")
Logits = Float[np.ndarray, "*s outputs"]  # of one input: for each token, or for the whole

_NAMES = tuple_of(NAME, "names")
_NOT_INPUTS = ("where", "id", "label", "labels", "tags")
# What a subclass no longer does for certain, once it overrides a method.
_DEPENDS_ON = {
    "loss": ("takes_teacher", "takes_weighting"),
    "read_records": ("streams",),
    "output_texts": ("streams",),
}


@settings("data", read_in=FINETUNING)
class InputSettings:
    """How a task reads its text. A fine-tuned model remembers these, through `export` too."""

    text_columns: tuple[str, ...] | None = key(
        None,
        tuple_of(NAME, "one or two names", 2),
        "Where `classify` finds the text or the pair. None: by their usual names.",
    )
    label_column: str | None = key(
        None, NAME, "Where `classify` and `ner` find labels. In a CoNLL file, a number from 1."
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
        None, _NAMES, "With that, a column of 0s and 1s for each label. None: all that are no text."
    )
    ignore_labels: tuple[str, ...] | None = key(
        None, _NAMES, "Leave out the rows of a table that have these labels, such as -1."
    )
    word_column: str | None = key(
        None, NAME, "Where `ner` finds words: a field, or in a CoNLL file a number from 1."
    )


@dataclasses.dataclass(frozen=True)
class Setup:
    """What decides how text becomes inputs, and logits become predictions."""

    config: ConfigDict
    tokenizer: Tokenizer
    labels: tuple[str, ...] = ()
    null_threshold: float = 0.0  # on null odds, or on the logit of each of several labels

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
    """The unit that a batch counts. A long record makes several, one for each window."""

    inputs: tuple[Input, ...]
    label: Any = 0.0  # a number or a vector. In a batch: `labels` and `weights`, a slot for each.
    targets: Int[np.ndarray, " s"] | None = None  # in a batch: `targets`, 0 at the padding
    record: int = 0
    window_start: int = 0


class Supervised(abc.ABC, Generic[Record, Prediction]):
    """A record is a NamedTuple of JSON values. Its first, `where`, names the file and line."""

    slot: ClassVar = Slot("task", "data")
    head: ClassVar[str]  # one of those in model/heads/tasks.py
    collection: ClassVar[str]  # the key under `data` that gives a sweep its folder
    layout: Layout
    best_by: str  # the score that chooses the best checkpoint, unless `eval.metric` does
    dev_splits: tuple[str, ...] = ("dev",)
    takes_regression: bool = False  # whether `data.regression` may be set
    takes_teacher: bool = False  # whether it defines `teacher_loss`
    takes_multi_label: bool = False
    takes_weighting: bool = False  # whether its `loss` and `count` follow `weighting`
    streams: bool = False  # whether it defines `stream` and `continued`
    has_dev_loss: bool = True  # whether its loss means anything on dev data
    weighting = Weighting()  # Fine-tuning sets it.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for method in _DEPENDS_ON.keys() & vars(cls).keys():
            for ability in set(_DEPENDS_ON[method]) - vars(cls).keys():
                setattr(cls, ability, False)

    def variant_for(self, config: Config) -> "Supervised[Any, Any]":
        """Another task may stand in for it, if a key says so."""
        return self

    def check_config(self, config: ConfigDict) -> None:
        Teaching.checked(config, f"the task {config.task}", self.takes_teacher)
        if config.data.multi_label and not self.takes_multi_label:
            raise InputError("data.multi_label is only for finetune:classify.")
        if config.data.label_columns and not config.data.multi_label:
            raise InputError("data.label_columns has no effect without data.multi_label=True.")
        has_classes = self.takes_weighting and not config.data.regression
        if read(Weighting, config) != Weighting() and not has_classes:
            raise InputError(
                "data.class_weights and train.label_smoothing are for classifiers and taggers "
                f"with the usual loss, which {config.task} here is not."
            )
        if config.data.regression and not self.takes_regression:
            raise InputError(
                f"data.regression is True, but the labels of {config.task} are not numbers to "
                "predict. For a table of your own, use finetune:classify."
            )

    def output_layer(self) -> Callable[..., nn.Module]:
        """The head's last module, if it is to be other than linear."""
        return OutputLayer

    def read(self, source: Source, config: ConfigDict, labelled: bool = True) -> list[Record]:
        """With `labelled`, every record must have its label. Without, labels are not checked."""
        if not (records := self.read_records(source, config, labelled)):
            raise InputError(f"{source} has no examples.")
        return records

    @abc.abstractmethod
    def read_records(self, source: Source, config: ConfigDict, labelled: bool) -> list[Record]: ...

    def stream(self, source: Source, config: ConfigDict, size: int) -> Iterator[list[Record]]:
        """The records without their labels, in parts of about that size."""
        raise NotImplementedError

    @abc.abstractmethod
    def records_from(self, texts: Sequence[Any], pairs: Sequence[Any] | None) -> list[Record]:
        """The arguments of `bert.predict`."""

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        """Config keys that the training file decides, and that the model should remember."""
        return {}

    def labels_in(self, records: Sequence[Record], config: ConfigDict) -> tuple[str, ...]:
        """The names of the head's outputs, from the training data."""
        return ()

    def own_labels(self, labels: Sequence[str], model: str) -> tuple[str, ...]:
        """A model's labels in its order, as this task spells them."""
        return tuple(labels)

    def check_labels(self, records: Sequence[Record], labels: Sequence[str]) -> None:
        """Refuses a record whose label the model could never predict."""

    def stratum(self, record: Record) -> Hashable:
        """A dev split takes the same fraction of the records that have each value."""
        return None

    def copy_keys(self, records: Sequence[Any]) -> list[tuple[Hashable, ...]]:
        """Returns keys for each record. Records that share one stay on one side of a dev split."""
        inputs = (
            [value for name, value in record._asdict().items() if name not in _NOT_INPUTS]
            for record in records
        )
        return [(text_key(json.dumps(values, ensure_ascii=False)),) for values in inputs]

    def texts_per_record(self, config: ConfigDict) -> int | None:
        """Returns 1 or 2 for a classifier of single texts or of pairs, or None if unknown."""
        return None

    @abc.abstractmethod
    def examples(
        self, records: Sequence[Record], setup: Setup, training: bool
    ) -> list[Example]: ...

    def checked_examples(
        self, records: Sequence[Record], setup: Setup, training: bool = False
    ) -> list[Example]:
        examples = self.examples(records, setup, training)
        if cut := sum(
            any(sequence.tokens_cut for sequence in example.inputs) for example in examples
        ):
            log.warning(f"Cut {cut:,} of {len(examples):,} example(s) to {setup.length} tokens.")
        return examples

    @abc.abstractmethod
    def loss(self, logits: Float[Array, "b x outputs"], batch: DeviceBatch) -> Scalar:
        """Summed over the batch."""

    def teacher_loss(
        self,
        logits: Float[Array, "b x outputs"],
        teachers: Float[Array, "b x outputs"],
        batch: DeviceBatch,
        temperature: float,
    ) -> Scalar:
        """The same, against the logits of `objective.teacher`."""
        raise NotImplementedError

    def balanced_weights(
        self, examples: Sequence[Example], classes: int
    ) -> Float[np.ndarray, " c"]:
        return balancing(np.array([example.label for example in examples], int), classes)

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
        """Returns the scores during training, with any threshold that is tuned on dev."""
        return self.scores(records, predictions)

    def analyse(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> Tables:
        """For the run's report."""
        return {}

    @abc.abstractmethod
    def output_names(self, output: files.Path, is_folder: bool, source: Source) -> list[files.Path]:
        """The files that `--output` stands for."""

    @abc.abstractmethod
    def output_texts(
        self, records: Sequence[Record], predictions: Sequence[Prediction], first: files.Path
    ) -> list[str]:
        """What goes into those files, of which `first` is the first."""

    def continued(self, text: str, path: files.Path) -> str:
        """That of a later part of a `stream`, as it is appended to the file."""
        raise NotImplementedError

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
        logits = logits_of(
            [sequence for example in examples for sequence in example.inputs], self.head
        )
        return self.decode(records, examples, logits, setup)


def find_task(name: str, config: Config | None = None) -> Supervised[Any, Any]:
    """With its own keys from the config."""
    return Supervised.slot.find(name, config)().variant_for(config or {})


def no_label(where: str) -> InputError:
    return InputError(f"{where} has no label. For data without labels, use `bert-jax predict`.")


def strings(values: Sequence[Any], name: str) -> list[str]:
    if wrong := [index for index, value in enumerate(values) if not isinstance(value, str)]:
        raise InputError(f"{name}[{wrong[0]}] is not a string.")
    return list(values)
