"""Reading the files of text that hold records: JSON Lines, other JSON, and tables."""

from collections.abc import Iterator
from typing import Any

from bert_jax.data.labelled.splits import Source
from bert_jax.data.labelled.tables import NoHeader, read_table
from bert_jax.errors import InputError
from bert_jax.storage import text
from bert_jax.storage.files import Path

Records = Iterator[tuple[str, dict[str, Any]]]  # each with its place, for messages


def read_records(
    path: Path, layout: str, encoding: str, text_field: str, within: text.ByteRange | None = None
) -> Records:
    if layout == "jsonl":
        lines = text.read_json_lines(path, encoding, within)
        return ((f"{path}:{number}", record) for number, record in lines)
    if layout == "json":
        return text.read_json_records(path, encoding)
    return _rows(path, encoding, text_field)


def lacks_field(path: Path, layout: str, encoding: str, text_field: str) -> bool:
    """Returns whether a file is sound, but holds no record with the field. Raises if damaged."""
    if layout == "json":
        text.read_json_document(path, encoding)
    try:
        records = read_records(path, layout, encoding, text_field)
        return not any(text_field in record for _, record in records)
    except InputError as error:
        if layout == "json" or isinstance(error, NoHeader):
            return True
        raise


def _rows(path: Path, encoding: str, text_field: str) -> Records:
    column = text_field.lower()  # A table's names come in lower case.
    try:
        table = read_table(Source(path, encoding), [column])
    except NoHeader:
        raise NoHeader(
            f"{path} has no header with a column {text_field!r}. Name the column with "
            "--text_field, or for plain text pass --layout."
        ) from None
    for row in table.rows:
        yield row.where, {text_field if k == column else k: x for k, x in row.values.items()}
