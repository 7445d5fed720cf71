"""`classify` with `data.multi_label`: any number of labels for each text."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict
from scipy.special import expit

from bert_jax.config.behavior import OLDEST
from bert_jax.config.registry import register
from bert_jax.config.schema import Config, value_at
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.labelled import label_sets
from bert_jax.data.labelled.copies import group_copies
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.scores import Scores, analysis, label_scores, thresholds
from bert_jax.tasks.supervised import label_files
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised
from bert_jax.tasks.supervised.classification import ROW_NUMBERS, Classification, Text
from bert_jax.tasks.supervised.probabilities import IndependentProbabilities

log = logging.getLogger(__name__)


class Labels(NamedTuple):
    labels: tuple[str, ...]
    probabilities: Mapping[str, float] | None = None


@register("classify")
class Classify(Classification):
    def variant_for(self, config: Config) -> Supervised[Any, Any]:
        if value_at(config, "data.multi_label"):
            return MultiLabel()
        is_new = value_at(config, "data.order_version") != OLDEST
        if value_at(config, "data.class_weights") and is_new:
            self.best_by = "macro_f1"  # Accuracy would favour the step that ignores a rare class.
        return self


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
        """An example's label lists the numbers of its labels, counted from 1 and padded with 0."""
        examples = super().examples(records, setup, training=False)
        if not training:
            return examples
        listed = np.zeros((len(records), max(1, *(len(r.label) for r in records))), np.int32)
        for row, record in zip(listed, records, strict=True):
            row[: len(record.label)] = [setup.label_numbers[name] + 1 for name in record.label]
        return [dataclasses.replace(e, label=row) for e, row in zip(examples, listed, strict=True)]

    def balanced_weights(
        self, examples: Sequence[Example], classes: int
    ) -> Float[np.ndarray, " c"]:
        """Of a label's positive examples, so that they weigh as much as its negative ones."""
        listed = np.concatenate([example.label for example in examples])
        positives = np.bincount(listed, minlength=classes + 1)[1:]
        return np.maximum(len(examples) - positives, 1) / np.maximum(positives, 1)

    def loss(self, logits: Float[Array, "b e labels"], batch: DeviceBatch) -> Scalar:
        zeros = jnp.zeros((*logits.shape[:-1], 1 + logits.shape[-1]))
        ticks = jnp.put_along_axis(zeros, batch["labels"].astype(int), 1, axis=-1, inplace=False)
        return (self.weighting.binary(logits, ticks[..., 1:]).mean(-1) * batch["weights"]).sum()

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
        names = np.array(setup.labels, object)
        return [
            Labels(
                tuple(names[row.astype(float) > setup.null_threshold]),
                IndependentProbabilities(setup.label_numbers, row),
            )
            for row in logits
        ]

    def scores(self, records: Sequence[Text], predictions: Sequence[Any]) -> Scores:
        gold, predicted = [r.label for r in records], [p.labels for p in predictions]
        return label_scores.multi_label_scores(gold, predicted)

    def dev_scores(self, records: Sequence[Text], predictions: Sequence[Any]) -> Scores:
        threshold, held_out = self._tuned(records, predictions)
        stored = {"threshold": float(expit(threshold)), "null_threshold": threshold}
        return self.scores(records, held_out) | stored

    def analyse(self, records: Sequence[Text], predictions: Sequence[Any]) -> analysis.Tables:
        _, held_out = self._tuned(records, predictions)
        counts = label_scores.ClassCounts.of_sets(
            (record.label for record in records), (own.labels for own in held_out)
        )
        mistakes = filter(None, map(_mistake, records, held_out))
        return analysis.by_class(counts) | analysis.worst(mistakes)

    def _tuned(
        self, records: Sequence[Text], predictions: Sequence[Any]
    ) -> tuple[float, list[Labels]]:
        """Returns the best threshold, and each row's labels under one tuned on other rows."""
        names = np.array(list(predictions[0].probabilities), object)
        numbers = {name: number for number, name in enumerate(names)}
        logits = [prediction.probabilities.logits for prediction in predictions]
        gold = [[numbers[name] for name in record.label] for record in records]

        def tune(rows: Int[np.ndarray, " rows"]) -> float:
            return thresholds.best_for_micro_f1([logits[n] for n in rows], [gold[n] for n in rows])

        held_out = thresholds.cross_fitted(tune, group_copies(self.copy_keys(records)))
        return tune(np.arange(len(records))), [
            prediction._replace(labels=tuple(names[row > threshold]))
            for prediction, row, threshold in zip(predictions, logits, held_out, strict=True)
        ]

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


def _mistake(record: Text, predicted: Any) -> analysis.Mistake | None:
    if not (wrong := set(predicted.labels) ^ set(record.label)):
        return None
    sureness = max(abs((x in record.label) - predicted.probabilities[x]) for x in wrong)
    shown = ", ".join(record.label), ", ".join(predicted.labels)
    return analysis.Mistake(sureness, record.where, record.texts, *shown)
