"""`classify` with `data.multi_label`: any number of labels for each text."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict
from scipy.special import expit, logit

from bert_jax.config.registry import register
from bert_jax.config.schema import Config, value_at
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.labelled import label_sets
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.scores import Scores, analysis, label_scores
from bert_jax.tasks.supervised import label_files
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised
from bert_jax.tasks.supervised.classification import ROW_NUMBERS, Classification, Text

log = logging.getLogger(__name__)


class Labels(NamedTuple):
    labels: tuple[str, ...]
    probabilities: dict[str, float] | None = None


@register("classify")
class Classify(Classification):
    def variant_for(self, config: Config) -> Supervised[Any, Any]:
        return MultiLabel() if value_at(config, "data.multi_label") else self


class MultiLabel(Classification):
    """A record's label is a sorted tuple of names."""

    best_by = "micro_f1"
    takes_regression = False
    takes_multi_label = takes_teacher = takes_weighting = streams = True

    def check_config(self, config: ConfigDict) -> None:
        super().check_config(config)
        if config.data.ignore_labels:
            raise InputError("data.ignore_labels has no effect with data.multi_label.")

    def read_records(self, source: Source, config: ConfigDict, labelled: bool) -> list[Text]:
        records = super().read_records(source, config, labelled=False)
        if not labelled:
            return records
        table, _, column = self._open(source, config)
        if ticks := config.data.label_columns or (() if column else self._ticks(source, config)):
            sets = label_sets.from_columns(table, ticks, source)
        else:
            sets = label_sets.from_cells(list(table.rows), str(column))
        return [record._replace(label=own) for record, own in zip(records, sets, strict=True)]

    def _ticks(self, source: Source, config: ConfigDict) -> tuple[str, ...]:
        """Without a column of labels, every other column is one of 0s and 1s."""
        table, texts, _ = self._open(source, config)
        if not (others := tuple(c for c in table.columns if c not in (*texts, *ROW_NUMBERS))):
            raise InputError(f"{source} has no labels. To predict them, use `bert-jax predict`.")
        return others

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        settings = super().settings_from(source, config)
        if settings["data.label_column"] is None and config.data.label_columns is None:
            settings["data.label_columns"] = self._ticks(source, config)
            log.info("The labels are the columns %s.", ", ".join(settings["data.label_columns"]))
        return settings

    def labels_in(self, records: Sequence[Text], config: ConfigDict) -> tuple[str, ...]:
        if config.data.label_columns:
            return tuple(name.lower() for name in config.data.label_columns)
        if not (singly := [r._replace(label=name) for r in records for name in r.label]):
            raise InputError(f"{records[0].where} and all after it have no label.")
        return self._distinct_labels(singly)

    def check_labels(self, records: Sequence[Text], labels: Sequence[str]) -> None:
        singly = [record._replace(label=name) for record in records for name in record.label]
        super().check_labels(singly, labels)

    def stratum(self, record: Text) -> Any:
        return record.label

    def examples(self, records: Sequence[Text], setup: Setup, training: bool) -> list[Example]:
        examples = super().examples(records, setup, training=False)
        if not training:
            return examples
        ticks = _ticked([record.label for record in records], setup.labels)
        return [dataclasses.replace(e, label=row) for e, row in zip(examples, ticks, strict=True)]

    def balanced_weights(
        self, examples: Sequence[Example], classes: int
    ) -> Float[np.ndarray, " c"]:
        """Of a label's positive examples, so that they weigh as much as its negative ones."""
        positives = np.sum([example.label for example in examples], axis=0)
        return np.maximum(len(examples) - positives, 1) / np.maximum(positives, 1)

    def loss(self, logits: Float[Array, "b e labels"], batch: DeviceBatch) -> Scalar:
        return (self.weighting.binary(logits, batch["labels"]).mean(-1) * batch["weights"]).sum()

    def count(self, batch: DeviceBatch) -> Scalar:
        return Supervised.count(self, batch)

    def teacher_loss(
        self,
        logits: Float[Array, "b e labels"],
        teachers: Float[Array, "b e labels"],
        batch: DeviceBatch,
        temperature: float,
    ) -> Scalar:
        soft = jax.nn.sigmoid(teachers / temperature)
        losses = optax.sigmoid_binary_cross_entropy(logits / temperature, soft)
        return temperature**2 * (losses.mean(axis=-1) * batch["weights"]).sum()

    def decode(  # type: ignore[override]
        self,
        records: Sequence[Text],
        examples: Sequence[Example],
        logits: Sequence[Logits],
        setup: Setup,
    ) -> list[Labels]:
        rows = (
            dict(zip(setup.labels, expit(row.astype(float)).tolist(), strict=True))
            for row in logits
        )
        return [_above(row, expit(setup.null_threshold)) for row in rows]

    def scores(self, records: Sequence[Text], predictions: Sequence[Any]) -> Scores:
        return label_scores.multi_label_scores(*self._matrices(records, predictions)[1:])

    def dev_scores(self, records: Sequence[Text], predictions: Sequence[Any]) -> Scores:
        threshold, tuned = self._tuned(records, predictions)
        stored = {"threshold": threshold, "null_threshold": float(logit(threshold))}
        return self.scores(records, tuned) | stored

    def analyse(self, records: Sequence[Text], predictions: Sequence[Any]) -> analysis.Tables:
        _, tuned = self._tuned(records, predictions)
        mistakes = []
        for record, (labels, probabilities) in zip(records, tuned, strict=True):
            if wrong := set(labels) ^ set(record.label):
                sureness = max(abs((x in record.label) - (probabilities or {})[x]) for x in wrong)
                shown = ", ".join(record.label), ", ".join(labels)
                mistakes.append(analysis.Mistake(sureness, record.where, record.texts, *shown))
        return analysis.by_class(*self._matrices(records, tuned)) | analysis.worst(mistakes)

    def _tuned(
        self, records: Sequence[Text], predictions: Sequence[Any]
    ) -> tuple[float, list[Labels]]:
        rows = [prediction.probabilities or {} for prediction in predictions]
        gold = _ticked([record.label for record in records], list(rows[0]))
        threshold = label_scores.best_threshold(gold, np.array([list(r.values()) for r in rows]))
        return threshold, [_above(row, threshold) for row in rows]

    def _matrices(
        self, records: Sequence[Text], predictions: Sequence[Any]
    ) -> tuple[list[str], Bool[np.ndarray, "n c"], Bool[np.ndarray, "n c"]]:
        """Over the labels that occur or are predicted."""
        gold, predicted = [r.label for r in records], [p.labels for p in predictions]
        names = sorted({name for own in (*gold, *predicted) for name in own})
        return names, _ticked(gold, names), _ticked(predicted, names)

    def output_texts(
        self, records: Sequence[Text], predictions: Sequence[Any], first: files.Path
    ) -> list[str]:
        rows = [
            {"index": record.id, "prediction": list(labels), "probabilities": probabilities}
            for record, (labels, probabilities) in zip(records, predictions, strict=True)
        ]
        return [label_files.label_file(rows, first)]

    def read_predictions(self, source: Source, records: Sequence[Text]) -> list[Labels]:  # type: ignore[override]
        rows = label_files.read_label_file(source, [record.id for record in records])
        return [*map(Labels, label_sets.from_cells(rows, label_files.PREDICTION))]


def _above(probabilities: dict[str, float], threshold: float) -> Labels:
    return Labels(tuple(name for name, p in probabilities.items() if p > threshold), probabilities)


def _ticked(sets: Sequence[Sequence[str]], names: Sequence[str]) -> Bool[np.ndarray, "n c"]:
    return np.array([[name in own for name in names] for own in sets], bool)
