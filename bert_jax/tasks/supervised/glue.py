"""The nine GLUE tasks, from their original TSV files or from TFDS."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from bert_jax.config.registry import register
from bert_jax.data.labelled.roles import Roles
from bert_jax.data.labelled.rows import INDEX_COLUMNS, Row
from bert_jax.data.labelled.splits import Layout, Source
from bert_jax.data.labelled.tables import read_table
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tasks.scores import Scores, label_scores
from bert_jax.tasks.supervised.classification import REGRESSION, Classification, Label
from bert_jax.tasks.supervised.label_files import PREDICTION
from bert_jax.tasks.supervised.text_tables import Columns, Text

_SENTENCE, _SENTENCES = ("sentence",), ("sentence1", "sentence2")
_LABEL_COLUMNS = ("gold_label", "quality", "is_duplicate", "score", "label")
_HIGHEST_SIMILARITY = 5.0


@dataclasses.dataclass(eq=False)
class Glue(Classification):
    collection = "glue"
    _id_columns = INDEX_COLUMNS  # The leaderboard counts rows, which QQP's `id` does not.

    folder: str  # also its name on the leaderboard
    text_columns: tuple[tuple[str, ...], ...]  # in the TSV, then in TFDS if they differ
    labels: tuple[str, ...]  # as TFDS names them
    numbered: bool = True  # whether the TSV has 0 and 1 for those names
    metrics: tuple[str, ...] = ("accuracy",)  # the first chooses the best checkpoint
    headerless: tuple[str, ...] = ()
    dev_splits: tuple[str, ...] = ("dev",)

    def __post_init__(self) -> None:
        self.layout, self.best_by = Layout((r"{}\.tsv",), self.folder), self.metrics[0]
        self.takes_regression = self.labels == REGRESSION
        self.takes_weighting = self.takes_weighting and not self.takes_regression
        numbers = {str(n): label for n, label in enumerate(self.labels) if self.numbered}
        self._spellings = numbers | {label: label for label in self.labels}

    def _open(self, source: Source, config: ConfigDict) -> Columns:
        known = [name for names in self.text_columns for name in names]
        roles = Roles(read_table(source, known, quoted=False, headerless=self.headerless), source)
        for names in self.text_columns:
            if set(names) <= set(roles.columns):
                texts = roles.take_all("text", names)
                return Columns(roles, texts, roles.take("label", *_LABEL_COLUMNS))
        raise InputError(
            f"{source} has the columns {', '.join(roles.columns)}, "
            f"but {self.folder} has {' and '.join(self.text_columns[0])}."
        )

    def _label(self, row: Row, column: str | None, regression: bool) -> Any:
        label = super()._label(row, column, self.labels == REGRESSION)
        if self.labels == REGRESSION:
            if column != PREDICTION and not 0 <= label <= _HIGHEST_SIMILARITY:
                raise InputError(f"{row.where}: {label} is not a score from 0 to 5.")
            return label
        if label.lower() not in self._spellings:
            raise InputError(
                f"{row.where}: {label!r} is not a label of {self.folder}: "
                f"{', '.join(self._spellings)}."
            )
        return self._spellings[label.lower()]

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        return {}

    def texts_per_record(self, config: ConfigDict) -> int:
        return len(self.text_columns[0])

    def labels_in(self, records: Sequence[Text], config: ConfigDict) -> tuple[str, ...]:
        return self.labels

    def own_labels(self, labels: Sequence[str], model: str) -> tuple[str, ...]:
        if len(labels) == len(self.labels) == 1:
            return REGRESSION
        plain = (label.lower().replace(" ", "_").removeprefix("label_") for label in labels)
        own = tuple(self._spellings.get(label, label) for label in plain)
        if sorted(own) != sorted(self.labels):
            raise InputError(
                f"{model} has the labels {', '.join(labels)}, and {self.folder} "
                f"{', '.join(self.labels)}. Labels are matched by name; if the model is for this "
                "task, give them these names under id2label in its config.json."
            )
        return own

    def _class_scores(self, gold: list[str], predicted: list[str]) -> Scores:
        return label_scores.class_scores(gold, predicted, self.metrics, positive=self.labels[1])

    def output_names(self, output: files.Path, is_folder: bool, source: Source) -> list[files.Path]:
        name = self.folder
        if len(self.dev_splits) > 1:
            split = source.tfds_split or "/".join(source.path.parts[-1 - source.has_records :])
            name += "-mm" if "mismatched" in split else "-m"
        return [output / f"{name}.tsv" if is_folder else output]

    def _fields(self, prediction: Label | float) -> dict[str, Any]:
        if isinstance(prediction, float):  # The leaderboard takes nothing outside the scale.
            return {PREDICTION: round(min(max(prediction, 0.0), _HIGHEST_SIMILARITY), 6)}
        spelt = self.labels.index(prediction.label) if self.numbered else prediction.label
        return super()._fields(prediction) | {PREDICTION: spelt}


def _add(name: str, folder: str, text_columns: tuple, labels: tuple, **others: Any) -> None:
    register(name, folder=folder, text_columns=text_columns, labels=labels, **others)(Glue)


_ENTAILMENT, _WITH_F1 = ("entailment", "not_entailment"), ("accuracy", "f1")
_MRPC_TEXTS = (("#1 string", "#2 string"), _SENTENCES)
_add(
    "cola",
    "CoLA",
    (_SENTENCE,),
    ("unacceptable", "acceptable"),
    metrics=("matthews", "accuracy"),
    headerless=("source", "label", "mark", "sentence"),
)
_add("sst2", "SST-2", (_SENTENCE,), ("negative", "positive"))
_add("mrpc", "MRPC", _MRPC_TEXTS, ("not_equivalent", "equivalent"), metrics=_WITH_F1)
_add("stsb", "STS-B", (_SENTENCES,), REGRESSION, metrics=("spearman", "pearson"))
_add("qqp", "QQP", (("question1", "question2"),), ("not_duplicate", "duplicate"), metrics=_WITH_F1)
_add(
    "mnli",
    "MNLI",
    (_SENTENCES, ("premise", "hypothesis")),
    ("entailment", "neutral", "contradiction"),
    numbered=False,
    dev_splits=("dev", "dev_mismatched"),
)
_add("qnli", "QNLI", (("question", "sentence"),), _ENTAILMENT, numbered=False)
_add("rte", "RTE", (_SENTENCES,), _ENTAILMENT, numbered=False)
_add("wnli", "WNLI", (_SENTENCES,), ("not_entailment", "entailment"))
