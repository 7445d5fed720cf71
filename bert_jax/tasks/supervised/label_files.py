"""Writing one prediction for each row: the GLUE leaderboard's TSV, a CSV, or JSON Lines."""

import abc
import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from bert_jax.data.labelled.rows import INDEX_COLUMNS, Row
from bert_jax.data.labelled.splits import Source
from bert_jax.data.labelled.tables import read_table
from bert_jax.errors import InputError
from bert_jax.storage import files, spreadsheet
from bert_jax.tasks.scores.probabilities import Probabilities
from bert_jax.tasks.supervised.base.writing import Writing

PREDICTION = "prediction"  # the column's name
_JSON_SUFFIXES = (".jsonl", ".json")


class LabelFiles(Writing[Any, Any]):
    """A prediction is a number, a list of numbers, or a label with its probabilities."""

    def output_texts(
        self, records: Sequence[Any], predictions: Sequence[Any], first: files.Path
    ) -> list[str]:
        both = zip(_indices(records), predictions, strict=True)
        rows = ({"index": index, **self._fields(prediction)} for index, prediction in both)
        if first.suffix in _JSON_SUFFIXES:
            return ["".join(json.dumps(row, default=Probabilities.as_dict) + "\n" for row in rows)]
        text, delimiter = io.StringIO(), "," if first.suffix == ".csv" else "\t"
        writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
        writer.writerow(["index", PREDICTION])
        for row in rows:
            if isinstance(cell := row[PREDICTION], list | tuple):
                cell = json.dumps(cell, ensure_ascii=False)
            writer.writerow(map(spreadsheet.as_text, (row["index"], cell)))
        return [text.getvalue()]

    def _fields(self, prediction: Any) -> dict[str, Any]:
        """Returns the fields of a row. Only JSON Lines has room for the probabilities."""
        if isinstance(prediction, float | list):
            return {PREDICTION: prediction}
        return {PREDICTION: prediction[0], "probabilities": prediction.probabilities}

    def continued(self, text: str, path: files.Path) -> str:
        return text if path.suffix in _JSON_SUFFIXES else text.partition("\n")[2]

    def read_predictions(self, source: Source, records: Sequence[Any]) -> list[Any]:
        table, indices = read_table(source, [PREDICTION]), [*map(str, _indices(records))]
        if PREDICTION not in table.columns:
            raise InputError(f"{source} has no field named {PREDICTION}.")
        rows = [
            row._replace(values={name: spreadsheet.from_text(x) for name, x in row.values.items()})
            for row in table.rows
        ]
        if len(rows) != len(records):
            raise InputError(
                f"{source} has {len(rows):,} predictions for {len(records):,} examples."
            )
        column = table.first_of(*INDEX_COLUMNS)
        if column is not None and [row.label(column) for row in rows] != indices:
            by_index = {row.label(column): row for row in rows}
            if len(by_index) < len(rows) or set(by_index) != set(indices):
                raise InputError(f"{source}: its {column} column does not match the data's rows.")
            rows = [by_index[index] for index in indices]
        return self._predictions_in(rows, records)

    @abc.abstractmethod
    def _predictions_in(self, rows: Sequence[Row], records: Sequence[Any]) -> list[Any]:
        """Returns the prediction that each row of a file holds for its record."""


def _indices(records: Sequence[Any]) -> list[str | int]:
    return [getattr(record, "id", number) for number, record in enumerate(records)]
