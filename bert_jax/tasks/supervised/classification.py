"""The task of giving a label or a number to each text or pair of texts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from bert_jax.data.batches import DeviceBatch
from bert_jax.data.labelled import label_checks
from bert_jax.data.labelled.rows import Row
from bert_jax.errors import InputError
from bert_jax.tasks.losses import soft_label_losses
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.scores import Scores, analysis, label_scores
from bert_jax.tasks.scores.analysis import Mistake
from bert_jax.tasks.scores.probabilities import Probabilities
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised
from bert_jax.tasks.supervised.base.loss import BatchLogits
from bert_jax.tasks.supervised.label_files import PREDICTION, LabelFiles
from bert_jax.tasks.supervised.text_tables import Text, TextTables, joined_inputs

# As in transformers, a head with one output is a regression.
REGRESSION = ("score",)


class Label(NamedTuple):
    label: Any
    probabilities: Mapping[Any, float] | None = None


class Classification(TextTables, LabelFiles, Supervised[Text, Label | float]):
    head = "classifier"
    collection = "classify"
    best_by = "accuracy"
    takes_regression = takes_teacher = takes_weighting = streams = True

    def labels_in(self, records: Sequence[Text], config: ConfigDict) -> tuple[str, ...]:
        if config.data.regression:
            return REGRESSION
        labels = label_checks.distinct_labels(records)
        label_checks.check_are_classes(records, config)
        return labels

    def check_labels(self, records: Sequence[Text], labels: Sequence[str]) -> None:
        label_checks.check_are_known(records, labels)

    def check_gold(self, records: Sequence[Text], config: ConfigDict) -> None:
        if isinstance(records[0].label, str):
            label_checks.check_spellings((record.where, record.label) for record in records)
            label_checks.check_are_classes(records, config)

    def show_target(self, example: Example, setup: Setup) -> str:
        is_class = isinstance(example.label, int) and len(setup.labels) > 1
        return setup.labels[example.label] if is_class else str(example.label)

    def examples(self, records: Sequence[Text], setup: Setup, training: bool) -> list[Example]:
        labels = (setup.label_numbers.get(r.label, r.label) if training else 0 for r in records)
        both = zip(joined_inputs(records, setup), labels, strict=True)
        return [Example((sequence,), label, record=n) for n, (sequence, label) in enumerate(both)]

    def loss(self, logits: BatchLogits, batch: DeviceBatch) -> Scalar:
        if logits.shape[-1] == 1:
            return ((logits[..., 0] - batch["labels"]) ** 2 * batch["weights"]).sum()
        return self.weighting.cross_entropy(logits, batch["labels"].astype(int), batch["weights"])

    def count(self, batch: DeviceBatch) -> Scalar:
        return self.weighting.count(batch["labels"].astype(int), batch["weights"])

    def teacher_loss(
        self, logits: BatchLogits, teachers: BatchLogits, batch: DeviceBatch, temperature: float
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
        numbers = setup.label_numbers
        return [Label(setup.labels[row.argmax()], Probabilities(numbers, row)) for row in logits]

    def scores(self, records: Sequence[Text], predictions: Sequence[Any]) -> Scores:
        gold = [record.label for record in records]
        if isinstance(predictions[0], list):
            raise InputError("This model predicts several numbers, and only one can be scored.")
        if isinstance(gold[0], float):
            return label_scores.regression_scores(gold, predictions)
        return self._class_scores(gold, [prediction.label for prediction in predictions])

    def _class_scores(self, gold: list[str], predicted: list[str]) -> Scores:
        """With two classes that are 0 and 1, `f1` is that of 1. Otherwise it is the macro mean."""
        names = ("accuracy", "matthews", "macro_f1", "f1")
        scores = label_scores.class_scores(gold, predicted, names, positive="1")
        return scores if {*gold, *predicted} <= {"0", "1"} else scores | {"f1": scores["macro_f1"]}

    def analyse(self, records: Sequence[Text], predictions: Sequence[Any]) -> analysis.Tables:
        both = list(zip(records, predictions, strict=True))
        if isinstance(predictions[0], float):
            misses = (Mistake(abs(x - r.label), r, f"{r.label:g}", f"{x:.3g}") for r, x in both)
            return analysis.worst_mistakes(misses, "error")
        mistakes = (
            Mistake((p.probabilities or {}).get(p.label, 0), r, str(r.label), str(p.label))
            for r, p in both
            if r.label != p.label
        )
        gold, predicted = ([str(x.label) for x in side] for side in (records, predictions))
        return analysis.class_tables(gold, predicted) | analysis.worst_mistakes(mistakes)

    def _predictions_in(self, rows: Sequence[Row], records: Sequence[Text]) -> list[Any]:
        regression = isinstance(records[0].label, float)
        labels = [self._label(row, PREDICTION, regression) for row in rows]
        if regression:
            return labels
        predicted = zip((row.where for row in rows), labels, strict=True)
        label_checks.check_spellings([*((r.where, r.label) for r in records), *predicted])
        return [Label(label) for label in labels]
