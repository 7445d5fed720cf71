"""The multiple-choice task, SWAG. Each ending is scored in an input of its own."""

import itertools
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict
from scipy.special import softmax

from bert_jax.config.registry import register
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.inputs import build_input
from bert_jax.data.labelled.copies import text_key
from bert_jax.data.labelled.roles import Roles
from bert_jax.data.labelled.rows import Row
from bert_jax.data.labelled.splits import Layout, Source
from bert_jax.data.labelled.tables import read_table
from bert_jax.errors import InputError
from bert_jax.tasks.objectives.masked_lm import cross_entropy_sums
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.scores import Scores, label_scores
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised
from bert_jax.tasks.supervised.base.loss import BatchLogits
from bert_jax.tasks.supervised.base.reading import checked_strings, missing_label
from bert_jax.tasks.supervised.classification import Label
from bert_jax.tasks.supervised.label_files import PREDICTION, LabelFiles

_ENDINGS = ("ending0", "ending1", "ending2", "ending3")
_COLUMNS = ("sent1", "sent2", *_ENDINGS)


class Choice(NamedTuple):
    where: str
    beginning: str
    endings: tuple[str, ...]
    label: int | None = None


@register("swag")
class Swag(LabelFiles, Supervised[Choice, Label]):
    head = "choice"
    collection = "swag"
    layout = Layout((r"{}\.csv",), "swag")
    best_by = "accuracy"
    output_name = "predictions.csv"

    def read_records(self, source: Source, config: ConfigDict, labelled: bool) -> list[Choice]:
        roles = Roles(read_table(source, _COLUMNS), source)
        if missing := [name for name in _COLUMNS if name not in roles.columns]:
            raise InputError(f"{source} lacks SWAG's columns {', '.join(missing)}.")
        roles.take("text", "sent1")
        roles.take_all("endings", _COLUMNS[1:])
        roles.take("label", "label")
        if further := [name for name in roles.free() if re.fullmatch(r"ending_?\d+", name)]:
            roles.refuse(
                f"{source} has {further[0]}, but swag chooses among four endings. To pass over "
                f"the column, set data.unused_columns={further[0]}."
            )
        return [
            Choice(
                row.where,
                row.text("sent1"),
                tuple(f"{row.text('sent2')} {row.text(name)}" for name in _ENDINGS),
                _ending_number(row, "label") if labelled else None,
            )
            for row in roles.rows(labelled)
        ]

    def records_from(self, texts: Sequence[Any], pairs: Sequence[Any] | None) -> list[Choice]:
        if pairs is None or any(isinstance(endings, str) or not len(endings) for endings in pairs):
            raise InputError("This model chooses: give a list of endings for each text in `pairs`.")
        both = zip(checked_strings(texts, "texts"), pairs, strict=True)
        return [
            Choice(f"Text {n}", text, tuple(checked_strings(endings, f"pairs[{n}]")))
            for n, (text, endings) in enumerate(both)
        ]

    def stratum(self, record: Choice) -> int | None:
        return record.label

    def copy_keys(self, records: Sequence[Choice]) -> list[tuple[Hashable, ...]]:
        """The endings' order does not matter."""
        return [(frozenset(map(text_key, (r.beginning, *r.endings))),) for r in records]

    def show_target(self, example: Example, setup: Setup) -> str:
        return f"ending {example.label}"

    def examples(self, records: Sequence[Choice], setup: Setup, training: bool) -> list[Example]:
        examples = []
        for index, record in enumerate(records):
            a, *endings = setup.tokenizer.encode_ids([record.beginning, *record.endings])
            inputs = tuple(build_input(setup.tokenizer, a, b, setup.length) for b in endings)
            examples.append(Example(inputs, record.label or 0, record=index))
        return examples

    def loss(self, logits: BatchLogits, batch: DeviceBatch) -> Scalar:
        # An example's inputs have adjacent slots, which the loss reads as its classes.
        return cross_entropy_sums(logits, batch["labels"].astype(int), batch["weights"])["loss"]

    def decode(
        self,
        records: Sequence[Choice],
        examples: Sequence[Example],
        logits: Sequence[Logits],
        setup: Setup,
    ) -> list[Label]:
        remaining, counts = iter(logits), (len(record.endings) for record in records)
        rows = (np.concatenate(list(itertools.islice(remaining, n))) for n in counts)
        return [Label(int(row.argmax()), dict(enumerate(softmax(row).tolist()))) for row in rows]

    def scores(self, records: Sequence[Choice], predictions: Sequence[Label]) -> Scores:
        gold, predicted = [r.label for r in records], [p.label for p in predictions]
        return label_scores.class_scores(gold, predicted, ("accuracy",))

    def _predictions_in(self, rows: Sequence[Row], records: Sequence[Choice]) -> list[Label]:
        return [Label(_ending_number(row, PREDICTION)) for row in rows]


def _ending_number(row: Row, column: str) -> int:
    if (label := row.label(column)) is None:
        raise missing_label(row.where)
    if f"ending{label}" not in _ENDINGS:
        raise InputError(f"{row.where}: the {column} {label!r} is not 0, 1, 2 or 3.")
    return int(label)
