"""The methods by which a task reads a file into records, and makes examples of them."""

import abc
import json
import logging
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from ml_collections import ConfigDict

from bert_jax.data.labelled.copies import text_key
from bert_jax.data.labelled.splits import Layout, Source
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base.setup import Example, Setup
from bert_jax.tasks.supervised.base.summary import log_account

log = logging.getLogger(__name__)

Record = TypeVar("Record")
_NOT_INPUTS = ("where", "id", "label", "labels", "tags")


class Reading(abc.ABC, Generic[Record]):
    """A record is a NamedTuple of JSON values. Its first, `where`, names the file and line."""

    collection: ClassVar[str]  # the key under `data` that gives a sweep its folder
    layout: Layout
    dev_splits: tuple[str, ...] = ("dev",)
    scored_split: ClassVar[str] = "dev"  # the one that `evaluate` takes unasked
    # The keys that are about one data set. A model does not keep them.
    keys_of_the_data: ClassVar[tuple[str, ...]] = ("data.encoding",)
    takes_regression: bool = False  # whether `data.regression` may be set
    takes_multi_label: bool = False  # whether `data.multi_label` may be set
    streams: bool = False  # whether `stream` and `continued` match `read_records` and the output

    @abc.abstractmethod
    def read_records(self, source: Source, config: ConfigDict, labelled: bool) -> list[Record]:
        """Returns a file's records. With `labelled`, a record without its label is an error."""

    def read(self, source: Source, config: ConfigDict, labelled: bool = True) -> list[Record]:
        """Returns `read_records`, logs how the file was understood, and refuses an empty one."""
        records = self.read_records(source, config, labelled)
        log_account(source, len(records), self.label_counts(records) if labelled else Counter())
        return records

    def label_counts(self, records: Sequence[Record]) -> Counter[Any]:
        """Returns how often each label occurs, for the log."""
        return Counter(label for label in map(self.stratum, records) if label is not None)

    def stream(self, source: Source, config: ConfigDict, size: int) -> Iterator[list[Record]]:
        """Yields the records without their labels, in parts of about that size."""
        raise NotImplementedError

    @abc.abstractmethod
    def records_from(self, texts: Sequence[Any], pairs: Sequence[Any] | None) -> list[Record]:
        """Returns a record for each text that is given to `bert.predict`."""

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        """Returns the config keys that the training file decides, which the model then keeps."""
        return {}

    def labels_in(self, records: Sequence[Record], config: ConfigDict) -> tuple[str, ...]:
        """Returns the names of the head's outputs, given the training records."""
        return ()

    def own_labels(self, labels: Sequence[str], model: str) -> tuple[str, ...]:
        """Returns a model's labels in the model's order, spelt as this task spells them."""
        return tuple(labels)

    def check_labels(self, records: Sequence[Record], labels: Sequence[str]) -> None:
        """Refuses a record whose label the model could never predict."""

    def check_gold(self, records: Sequence[Record], config: ConfigDict) -> None:
        """Refuses the labels that training would refuse. It is for scoring without a model."""

    def stratum(self, record: Record) -> Hashable:
        """Returns the record's class. A dev split takes the same fraction of each."""
        return None

    def as_dev(self, records: list[Record], source: Source, config: ConfigDict) -> list[Any]:
        """Returns the dev records for those that `data.dev_fraction` took from the `source`."""
        return records

    def copy_keys(self, records: Sequence[Any]) -> list[tuple[Hashable, ...]]:
        """Returns keys for each record. Records that share one stay on one side of a dev split."""
        inputs = (
            [x for name, x in r._asdict().items() if name not in _NOT_INPUTS] for r in records
        )
        return [(text_key(json.dumps(values, ensure_ascii=False)),) for values in inputs]

    def texts_per_record(self, config: ConfigDict) -> int | None:
        """Returns 1 if `read_records` gives single texts, 2 for pairs, and None if unknown."""
        return None

    @abc.abstractmethod
    def examples(self, records: Sequence[Record], setup: Setup, training: bool) -> list[Example]:
        """Returns the tokenized examples, which need their labels only for `training`."""

    def show_target(self, example: Example, setup: Setup) -> str:
        """Returns what a training example should predict, for the log."""
        return ""

    def checked_examples(
        self, records: Sequence[Record], setup: Setup, training: bool = False
    ) -> list[Example]:
        """Returns `examples`, and logs how many of them were cut."""
        examples = self.examples(records, setup, training)
        lengths = (max((len(x) for x in e.inputs if x.tokens_cut), default=0) for e in examples)
        if cut := [*filter(None, lengths)]:
            log.warning(f"Cut {len(cut):,} of {len(examples):,} example(s) to {max(cut)} tokens.")
        return examples


def missing_label(where: str) -> InputError:
    return InputError(f"{where} has no label. For data without labels, use `bert-jax predict`.")


def checked_strings(values: Sequence[Any], name: str) -> list[str]:
    if wrong := [index for index, value in enumerate(values) if not isinstance(value, str)]:
        raise InputError(f"{name}[{wrong[0]}] is not a string.")
    return list(values)
