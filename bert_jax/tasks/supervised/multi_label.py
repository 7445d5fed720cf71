"""The task `classify`, and its variant that gives a text any number of labels."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Int
from ml_collections import ConfigDict
from scipy.special import expit

from bert_jax.config.behavior import OLDEST
from bert_jax.config.registry import register
from bert_jax.config.schema import Config, value_at
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.labelled import label_checks, label_sets
from bert_jax.data.labelled.copies import group_copies
from bert_jax.data.labelled.rows import Row, column_name
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.scores import Scores, analysis, label_scores, thresholds
from bert_jax.tasks.scores.probabilities import IndependentProbabilities
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised
from bert_jax.tasks.supervised.base.loss import BatchLogits
from bert_jax.tasks.supervised.classification import Classification
from bert_jax.tasks.supervised.label_files import PREDICTION, LabelFiles
from bert_jax.tasks.supervised.text_tables import (
    Columns,
    Text,
    TextTables,
    joined_inputs,
    no_labels,
)


class Labels(NamedTuple):
    labels: tuple[str, ...]
    probabilities: Mapping[str, float] | None = None


@register("classify")
class Classify(Classification):
    def variant_for(self, config: Config) -> Supervised[Any, Any]:
        if value_at(config, "data.multi_label"):
            return MultiLabel()
        is_new = value_at(config, "behavior_version") != OLDEST
        if value_at(config, "data.class_weights") and is_new:
            self.best_by = "macro_f1"  # Accuracy would favour the step that ignores a rare class.
        return self


class MultiLabel(TextTables, LabelFiles, Supervised[Text, Labels]):
    """A record's label is a sorted tuple of names."""

    head = "classifier"
    collection = "classify"
    best_by = "micro_f1"
    takes_multi_label = takes_teacher = takes_weighting = streams = True

    def check_config(self, config: ConfigDict) -> None:
        super().check_config(config)
        if config.data.ignore_labels:
            raise InputError("data.ignore_labels has no effect with data.multi_label.")

    def _records(self, source: Source, config: ConfigDict, labelled: bool) -> Iterator[Text]:
        if not labelled:
            return super()._records(source, config, labelled)
        roles, texts, column = columns = self._open(source, config)
        ticks, index = self._take_ticks(columns, config), roles.take("id", *self._id_columns)
        if not ticks and column is None:
            raise no_labels(roles)
        rows = list(roles.rows(labelled, _further_labels))
        inputs = [tuple(map(row.text, texts)) for row in rows]
        if ticks or column is None:
            sets = [label_sets.from_columns(row, ticks) for row in rows]
        else:
            form = label_sets.form_of(roles, rows, column, _stated_form(config))
            label_sets.check_ticks_are_even(rows, column, form)
            sets = [label_sets.from_cell(row, column, form) for row in rows]
        return (
            Text(row.where, row.label(index) or str(n), inputs[n], sets[n])
            for n, row in enumerate(rows)
        )

    def _take_ticks(self, columns: Columns, config: ConfigDict) -> tuple[str, ...]:
        """Returns the column of 0s and 1s for each label, or none if one column lists them."""
        roles, _, label = columns
        if stated := [*map(column_name, config.data.label_columns or ())]:
            if missing := [name for name in stated if name not in roles.columns]:
                raise InputError(f"{roles.source} has no column {missing[0]}, one of the labels.")
            roles.release(label)
            return roles.take_all("labels", stated)
        if label and (config.data.label_column or roles.source.old_rules):
            return ()
        candidates = {label, *roles.free()}
        ticks = label_sets.tick_columns(roles, (c for c in roles.columns if c in candidates))
        if label is None or (label in ticks and len(ticks) > 1):  # A label may be named `target`.
            return roles.take_all("labels", ticks)
        if len(ticks) > 1:
            raise InputError(
                f"{roles.source}: the labels may be in {label}, or in the columns of 0s and 1s. "
                f"Set data.label_column={label} or data.label_columns={','.join(ticks)}."
            )
        return ()

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        settings = super().settings_from(source, config)
        roles, _, column = columns = self._open(source, config)
        if config.data.label_columns is None and (ticks := self._take_ticks(columns, config)):
            return settings | {"data.label_column": None, "data.label_columns": ticks}
        if config.data.label_columns or column is None or source.old_rules:
            return settings
        form = label_sets.form_of(roles, list(roles.rows(True)), column, _stated_form(config))
        return settings | {
            "data.label_separator": form.separator,
            "data.label_ticks": form.has_ticks,
        }

    def label_counts(self, records: Sequence[Text]) -> Counter[str]:
        return Counter(name for record in records for name in record.label or ["(none)"])

    def check_gold(self, records: Sequence[Text], config: ConfigDict) -> None:
        label_checks.check_spellings((r.where, r.label) for r in _one_label_each(records))

    def show_target(self, example: Example, setup: Setup) -> str:
        return ", ".join(setup.labels[n - 1] for n in example.label if n) or "no label"

    def labels_in(self, records: Sequence[Text], config: ConfigDict) -> tuple[str, ...]:
        if config.data.label_columns:
            return tuple(name.lower() for name in config.data.label_columns)
        if not (singles := _one_label_each(records)):
            raise InputError(f"{records[0].where} and all after it have no label.")
        return label_checks.distinct_labels(singles)

    def check_labels(self, records: Sequence[Text], labels: Sequence[str]) -> None:
        label_checks.check_are_known(_one_label_each(records), labels)

    def examples(self, records: Sequence[Text], setup: Setup, training: bool) -> list[Example]:
        """An example's label lists the numbers of its labels, counted from 1 and padded with 0."""
        labels = [record.label if training else () for record in records]
        listed = np.zeros((len(records), max(1, *map(len, labels))), np.int32)
        for row, own in zip(listed, labels, strict=True):
            row[: len(own)] = [setup.label_numbers[name] + 1 for name in own]
        inputs = joined_inputs(records, setup)
        return [Example((sequence,), listed[n], record=n) for n, sequence in enumerate(inputs)]

    def balanced_weights(
        self, examples: Sequence[Example], classes: int
    ) -> Float[np.ndarray, " c"]:
        """Returns weights that make each label's positives count as much as its negatives."""
        listed = np.concatenate([example.label for example in examples])
        positives = np.bincount(listed, minlength=classes + 1)[1:]
        return np.maximum(len(examples) - positives, 1) / np.maximum(positives, 1)

    def loss(self, logits: BatchLogits, batch: DeviceBatch) -> Scalar:
        zeros = jnp.zeros((*logits.shape[:-1], 1 + logits.shape[-1]))
        is_on = jnp.put_along_axis(zeros, batch["labels"].astype(int), 1, axis=-1, inplace=False)
        return (self.weighting.binary(logits, is_on[..., 1:]).mean(-1) * batch["weights"]).sum()

    def teacher_loss(
        self, logits: BatchLogits, teachers: BatchLogits, batch: DeviceBatch, temperature: float
    ) -> Scalar:
        soft = jax.nn.sigmoid(teachers / temperature)
        losses = optax.sigmoid_binary_cross_entropy(logits / temperature, soft)
        return temperature**2 * (losses.mean(axis=-1) * batch["weights"]).sum()

    def decode(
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
        return analysis.class_score_table(counts) | analysis.worst_mistakes(mistakes)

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

    def _predictions_in(self, rows: Sequence[Row], records: Sequence[Text]) -> list[Labels]:
        sets = [label_sets.from_cell(row, PREDICTION, label_sets.Form()) for row in rows]
        predicted = ((row.where, x) for row, own in zip(rows, sets, strict=True) for x in own)
        label_checks.check_spellings(
            [*((r.where, x) for r in records for x in r.label), *predicted]
        )
        return [*map(Labels, sets)]


def _stated_form(config: ConfigDict) -> label_sets.Form:
    return label_sets.Form(config.data.label_separator, config.data.label_ticks)


def _further_labels(name: str, values: list[str]) -> str | None:
    is_further = re.fullmatch(r"(label|tag|class|category)s?[ _.]?\d+", name)
    return "looks like further labels. Put a row's labels into one cell." if is_further else None


def _one_label_each(records: Sequence[Text]) -> list[Text]:
    return [record._replace(label=name) for record in records for name in record.label]


def _mistake(record: Text, predicted: Any) -> analysis.Mistake | None:
    if not (wrong := set(predicted.labels) ^ set(record.label)):
        return None
    size = max(abs((x in record.label) - predicted.probabilities[x]) for x in wrong)
    return analysis.Mistake(size, record, ", ".join(record.label), ", ".join(predicted.labels))
