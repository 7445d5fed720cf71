"""A label or a number for each text or pair of texts. This is `classify`, and the base of GLUE."""

import itertools
import logging
import math
import unicodedata
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Array, Float
from ml_collections import ConfigDict

from bert_jax.data.batches import DeviceBatch
from bert_jax.data.inputs import build_input
from bert_jax.data.labelled.copies import text_key
from bert_jax.data.labelled.splits import Layout, Source
from bert_jax.data.labelled.tables import Row, Table, as_number, read_table
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tasks.losses import soft_label_losses
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.scores import Scores, analysis, label_scores
from bert_jax.tasks.scores.analysis import Mistake
from bert_jax.tasks.supervised import label_checks, label_files
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised, no_label, strings
from bert_jax.tasks.supervised.probabilities import Probabilities

log = logging.getLogger(__name__)

# As in transformers, a head with one output is a regression.
REGRESSION = ("score",)

USUAL_TEXTS = (
    *(("text", "text_pair"), ("text_a", "text_b"), ("text1", "text2"), ("sentence1", "sentence2")),
    *(("premise", "hypothesis"), ("question1", "question2"), ("question", "sentence")),
    *(("text",), ("sentence",)),
)
_USUAL_LABELS = ("label", "labels", "gold_label", "class", "category", "target", "score")
ROW_NUMBERS = ("", "id", "unnamed: 0", *label_files.INDEX_COLUMNS)


class Text(NamedTuple):
    where: str
    id: str
    texts: tuple[str, ...]  # A, or A and B
    label: Any = None  # a name, or a number in a regression


class Label(NamedTuple):
    label: Any
    probabilities: Mapping[Any, float] | None = None


class Classification(Supervised[Text, Label | float]):
    head = "classifier"
    collection = "classify"
    layout = Layout((r"{}\.(csv|tsv|jsonl)", r"{}\.(json|txt)"))
    best_by = "accuracy"
    takes_regression = takes_teacher = takes_weighting = streams = True
    _id_columns: ClassVar[tuple[str, ...]] = (*label_files.INDEX_COLUMNS, "id")

    def read_records(self, source: Source, config: ConfigDict, labelled: bool) -> list[Text]:
        records = list(self._records(source, config, labelled))
        if source.tfds_split and all(record.id.isdecimal() for record in records):
            records.sort(key=lambda record: int(record.id))  # TFDS shuffles.
        if empty := [record.where for record in records if not all(map(str.strip, record.texts))]:
            log.warning(f"{len(empty):,} of {len(records):,} rows lack a text, first {empty[0]}.")
        if records:
            label_checks.check_last_is_no_total(
                [r.label for r in records], records[-1].where, config
            )
        return records

    def stream(self, source: Source, config: ConfigDict, size: int) -> Iterator[list[Text]]:
        records = iter(
            self.read(source, config, False)
            if source.tfds_split
            else self._records(source, config, False)
        )
        while part := list(itertools.islice(records, size)):
            yield part

    def _records(self, source: Source, config: ConfigDict, labelled: bool) -> Iterator[Text]:
        table, text_columns, label_column = self._open(source, config)
        if labelled and label_column is None:
            raise InputError(
                f"{source} has no column of labels, only {', '.join(table.columns)}. If one of "
                "them is, name it in data.label_column; if none is, use `bert-jax predict`. "
                "For a column of 0s and 1s for each label, set data.multi_label=True."
            )
        index_column, left_out = table.first_of(*self._id_columns), 0
        ignored = config.data.ignore_labels if labelled else None
        for number, row in enumerate(table.rows):
            # TFDS and `datasets` give the class -1 as None.
            if ignored and (row.label(label_column) or "-1" * source.has_records) in ignored:
                left_out += 1
                continue
            label = self._label(row, label_column, config.data.regression) if labelled else None
            texts = tuple(map(row.text, text_columns))
            yield Text(row.where, row.label(index_column) or str(number), texts, label)
        if left_out:
            log.info(f"Left out {left_out:,} rows of {source}, as data.ignore_labels asks.")

    def _open(self, source: Source, config: ConfigDict) -> tuple[Table, Sequence[str], str | None]:
        """The table, its columns of text, and its column of labels if it has one."""
        stated, label = config.data.text_columns, config.data.label_column
        choices = [tuple(name.lower() for name in stated)] if stated else USUAL_TEXTS
        labels = [label.lower()] if label else _USUAL_LABELS
        known = dict.fromkeys([choices[0][0], *labels, *(n for names in choices for n in names)])
        table = read_table(source, known)
        label = table.first_of(*labels)
        others = [name for name in table.columns if name not in (label, *ROW_NUMBERS)]
        texts = next((names for names in choices if set(names) <= set(others)), None)
        if texts is None and (stated or len(others) != 1):
            raise InputError(
                f"{source} has the columns {', '.join(table.columns)}. Say which one or two hold "
                f"the text in data.text_columns{f', which is {stated}' if stated else ''}."
            )
        return table, texts or others, label

    def _label(self, row: Row, column: str | None, regression: bool) -> Any:
        if (label := row.label(column)) is None:
            raise no_label(row.where)
        return row.number(column) if regression else label

    def records_from(self, texts: Sequence[Any], pairs: Sequence[Any] | None) -> list[Text]:
        sides = [strings(texts, "texts"), *([] if pairs is None else [strings(pairs, "pairs")])]
        return [Text(f"Text {n}", str(n), both) for n, both in enumerate(zip(*sides, strict=True))]

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        _, texts, label = self._open(source, config)
        if label is None and config.data.label_column:
            raise InputError(f"data.label_column: {source} has no {config.data.label_column}.")
        log.info("The text is in %s, and the label in %s.", " and ".join(texts), label)
        return {"data.text_columns": tuple(texts), "data.label_column": label}

    def labels_in(self, records: Sequence[Text], config: ConfigDict) -> tuple[str, ...]:
        if config.data.regression:
            return REGRESSION
        labels = self._distinct_labels(records)
        label_checks.check_are_classes(
            [r.label for r in records], [r.where for r in records], config
        )
        return labels

    def _distinct_labels(self, records: Sequence[Text]) -> tuple[str, ...]:
        first: dict[str, Text] = {}
        for record in records:
            plain = unicodedata.normalize("NFKC", record.label).casefold().removesuffix(".")
            if (other := first.setdefault(plain, record)).label != record.label:
                raise InputError(
                    f"{record.where} has the label {record.label!r}, and {other.where} "
                    f"{other.label!r}. Spell them alike."
                )
        labels = sorted(record.label for record in first.values())
        if len(labels) < 2:
            raise InputError(f"{records[0].where} and all after it have the label {labels[0]!r}.")
        if all(math.isfinite(as_number(label)) for label in labels):
            labels.sort(key=as_number)
        return tuple(labels)

    def stratum(self, record: Text) -> Hashable:
        return record.label if isinstance(record.label, str) else None

    def copy_keys(self, records: Sequence[Text]) -> list[tuple[Hashable, ...]]:
        """A pair is a copy of the same two texts in either order."""
        return [(frozenset(map(text_key, record.texts[:2])),) for record in records]

    def texts_per_record(self, config: ConfigDict) -> int | None:
        is_own_format = not type(self).read_records.__module__.startswith("bert_jax.")
        return None if is_own_format else len(config.data.text_columns or ()) or None

    def check_labels(self, records: Sequence[Text], labels: Sequence[str]) -> None:
        known = set(labels)
        for record in records:
            if isinstance(record.label, str) and record.label not in known:
                raise InputError(
                    f"{record.where}: the label {record.label!r} is not one of the model's: "
                    f"{', '.join(labels[:20])}."
                )

    def examples(self, records: Sequence[Text], setup: Setup, training: bool) -> list[Example]:
        sides = [
            setup.tokenizer.encode_ids(s) for s in zip(*(r.texts for r in records), strict=True)
        ]
        numbers, examples = setup.label_numbers, []
        for index, (record, a, *b) in enumerate(zip(records, *sides, strict=True)):
            sequence = build_input(setup.tokenizer, a, b[0] if b else None, setup.length)
            label = numbers.get(record.label, record.label) if training else 0
            examples.append(Example((sequence,), label, record=index))
        return examples

    def loss(self, logits: Float[Array, "b e outputs"], batch: DeviceBatch) -> Scalar:
        if logits.shape[-1] == 1:
            return ((logits[..., 0] - batch["labels"]) ** 2 * batch["weights"]).sum()
        return self.weighting.cross_entropy(logits, batch["labels"].astype(int), batch["weights"])

    def count(self, batch: DeviceBatch) -> Scalar:
        return self.weighting.count(batch["labels"].astype(int), batch["weights"])

    def teacher_loss(
        self,
        logits: Float[Array, "b e outputs"],
        teachers: Float[Array, "b e outputs"],
        batch: DeviceBatch,
        temperature: float,
    ) -> Scalar:
        if logits.shape[-1] == 1:
            return self.loss(logits, batch | {"labels": teachers[..., 0]})
        return (soft_label_losses(logits, teachers, temperature) * batch["weights"]).sum()

    def decode(
        self,
        records: Sequence[Text],
        examples: Sequence[Example],
        logits: Sequence[Logits],
        setup: Setup,
    ) -> list[Label | float]:
        if len(setup.labels) == 1:
            return [float(output[0]) for output in logits]
        if setup.inputs.regression:  # Only a released model predicts several numbers.
            return [output.tolist() for output in logits]
        return [
            Label(setup.labels[row.argmax()], Probabilities(setup.label_numbers, row))
            for row in logits
        ]

    def scores(self, records: Sequence[Text], predictions: Sequence[Any]) -> Scores:
        gold = [record.label for record in records]
        if isinstance(predictions[0], list):
            raise InputError("This model predicts several numbers, and only one can be scored.")
        if isinstance(gold[0], float):
            return label_scores.regression_scores(gold, predictions)
        return self._class_scores(gold, [prediction.label for prediction in predictions])

    def _class_scores(self, gold: list[str], predicted: list[str]) -> Scores:
        """With two classes that are 0 and 1, `f1` is that of 1. Otherwise it is the macro mean."""
        scores = label_scores.class_scores(gold, predicted, ("accuracy", "matthews", "macro_f1"))
        if {*gold, *predicted} <= {"0", "1"}:
            return scores | label_scores.class_scores(gold, predicted, ("f1",), positive="1")
        return scores | {"f1": scores["macro_f1"]}

    def analyse(self, records: Sequence[Text], predictions: Sequence[Any]) -> analysis.Tables:
        both = list(zip(records, predictions, strict=True))
        if isinstance(predictions[0], float):
            misses = (
                Mistake(abs(x - r.label), r.where, r.texts, f"{r.label:g}", f"{x:.3g}")
                for r, x in both
            )
            return analysis.worst(misses, "error")
        mistakes = (
            Mistake(
                (p.probabilities or {}).get(p.label, 0),
                r.where,
                r.texts,
                str(r.label),
                str(p.label),
            )
            for r, p in both
            if r.label != p.label
        )
        gold, predicted = ([str(x.label) for x in side] for side in (records, predictions))
        return analysis.of_classes(gold, predicted) | analysis.worst(mistakes)

    def output_names(self, output: files.Path, is_folder: bool, source: Source) -> list[files.Path]:
        return [output / "predictions.tsv" if is_folder else output]

    def output_texts(
        self, records: Sequence[Text], predictions: Sequence[Any], first: files.Path
    ) -> list[str]:
        rows = [
            {"index": record.id, **self._written(prediction)}
            for record, prediction in zip(records, predictions, strict=True)
        ]
        return [label_files.label_file(rows, first)]

    def continued(self, text: str, path: files.Path) -> str:
        return label_files.continued(text, path)

    def _written(self, prediction: Label | float) -> dict[str, Any]:
        if isinstance(prediction, float | list):
            return {"prediction": prediction}
        return {"prediction": prediction.label, "probabilities": prediction.probabilities}

    def read_predictions(self, source: Source, records: Sequence[Text]) -> list[Label | float]:
        rows = label_files.read_label_file(source, [record.id for record in records])
        regression = isinstance(records[0].label, float)
        labels = [self._label(row, label_files.PREDICTION, regression) for row in rows]
        return labels if regression else [Label(label) for label in labels]
