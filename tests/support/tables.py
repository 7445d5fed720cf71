"""Saving records in the format that a file's name gives."""

import csv
import json

import openpyxl
import pyarrow as pa
from pyarrow import feather, parquet


def save(path, content):
    """`content` is the file's text, or a list of records. With None, the file is there already."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, "utf-8", newline="")
    elif content is not None:
        _WRITERS[path.suffix](path, content)
    return path


def _delimited(path, records):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, records[0], delimiter="," if path.suffix == ".csv" else "\t")
        writer.writeheader()
        writer.writerows(records)


def _sheet(path, records):
    book = openpyxl.Workbook()
    for row in (records[0], *(record.values() for record in records)):
        book.active.append(list(row))
    book.save(path)


_WRITERS = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".xlsx": _sheet,
    ".json": lambda path, records: path.write_text(json.dumps(records, indent=1)),
    ".jsonl": lambda path, records: path.write_text("".join(json.dumps(r) + "\n" for r in records)),
    ".parquet": lambda path, records: parquet.write_table(pa.Table.from_pylist(records), path),
    ".feather": lambda path, records: feather.write_feather(pa.Table.from_pylist(records), path),
    ".arrow": lambda path, records: feather.write_feather(pa.Table.from_pylist(records), path),
}
