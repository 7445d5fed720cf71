"""Files of one predicted label for each row: the GLUE leaderboard's TSV, CSV, or JSON Lines."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from bert_jax.data.labelled.splits import Source
from bert_jax.data.labelled.tables import Row, read_table
from bert_jax.errors import InputError
from bert_jax.storage import files, spreadsheet
from bert_jax.tasks.supervised.probabilities import Probabilities

INDEX_COLUMNS = ("index", "idx")
PREDICTION = "prediction"


def label_file(rows: Sequence[dict[str, Any]], path: files.Path) -> str:
    """Each row has an index and a prediction. Only JSON Lines has room for what else it has."""
    if path.suffix in (".jsonl", ".json"):
        return "".join(json.dumps(row, default=Probabilities.as_dict) + "\n" for row in rows)
    text = io.StringIO()
    writer = csv.writer(text, delimiter="," if path.suffix == ".csv" else "\t", lineterminator="\n")
    writer.writerow(["index", PREDICTION])
    for row in rows:
        cell = json.dumps(x, ensure_ascii=False) if isinstance(x := row[PREDICTION], list) else x
        writer.writerow(map(spreadsheet.as_text, (row["index"], cell)))
    return text.getvalue()


def continued(text: str, path: files.Path) -> str:
    """What `label_file` gave, as a later part of a file."""
    return text if path.suffix in (".jsonl", ".json") else text.partition("\n")[2]


def read_label_file(source: Source, indices: Sequence[str]) -> list[Row]:
    """The row for each of `indices`."""
    table = read_table(source, [PREDICTION])
    if PREDICTION not in table.columns:
        raise InputError(f"{source} has no field named {PREDICTION}.")
    rows = [
        row._replace(values={name: spreadsheet.from_text(x) for name, x in row.values.items()})
        for row in table.rows
    ]
    if len(rows) != len(indices):
        raise InputError(f"{source} has {len(rows):,} predictions for {len(indices):,} examples.")
    column = table.first_of(*INDEX_COLUMNS)
    if column is None or [row.label(column) for row in rows] == list(indices):
        return rows
    by_index = {row.label(column): row for row in rows}
    if len(by_index) < len(rows) or set(by_index) != set(indices):
        raise InputError(f"{source}: its {column} column does not match the data's rows.")
    return [by_index[index] for index in indices]
