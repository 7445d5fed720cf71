"""The ways in which a table gives several labels for a row."""

import ast
import collections
import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from bert_jax.data.labelled.tables import Row, Table, label_text
from bert_jax.errors import InputError

_DELIMITERS = "|;,"
_TRUTH_VALUES = {"1": True, "true": True, "0": False, "false": False}


def from_columns(table: Table, columns: Sequence[str], source: object) -> list[tuple[str, ...]]:
    """Returns each row's labels, from a column of 0s and 1s for each label."""
    names = sorted(name.lower() for name in columns)
    if missing := [name for name in names if name not in table.columns]:
        raise InputError(f"{source} has no column {missing[0]}, which is one of the labels.")

    def is_on(row: Row, name: str) -> bool:
        if (cell := str(row.label(name)).lower()) not in _TRUTH_VALUES:
            raise InputError(
                f"{row.where}: {name} is {row.values.get(name)!r}, not 0 or 1. If that column is "
                "no label, name those that are in data.label_columns."
            )
        return _TRUTH_VALUES[cell]

    return [tuple(name for name in names if is_on(row, name)) for row in table.rows]


def from_cells(rows: Sequence[Row], column: str) -> list[tuple[str, ...]]:
    """Returns each row's labels, from a JSON or Python list, or names split by `|`, `;` or `,`."""
    texts = [x for row in rows if isinstance(x := row.values.get(column), str) and not _is_list(x)]
    delimiter = next((mark for mark in _DELIMITERS if any(mark in text for text in texts)), "|")
    lists = [_items(row, column, delimiter) for row in rows]
    # As names, lists of 0s and 1s that are all as long could not tell the rows apart.
    is_one_hot = {item for items in lists for item in items} == {"0", "1"}
    if is_one_hot and len({*map(len, lists)}) == 1 and len(lists[0]) > 1:
        lists = [[str(n) for n, item in enumerate(items) if item == "1"] for items in lists]
    return [tuple(sorted(set(items))) for items in lists]


def find_set_like(labels: Collection[str]) -> str | None:
    """Returns a label that seems to be several labels, if there is one."""
    for label in labels:
        is_literal = len(label) == 2 or set(label) & set("'\",0123456789")
        if "|" in label or (_is_list(label) and is_literal):
            return label
    # In a hierarchy, such as "Computers, Software", a part has one place and never stands alone.
    places = collections.defaultdict(set)
    parts = {label: [part.strip() for part in re.split("[;,]", label)] for label in labels}
    for own in parts.values():
        for place, part in enumerate(own):
            places[part].add(place if len(own) > 1 else -1)
    sets = (x for x, own in parts.items() if len(own) > 1 and any(len(places[p]) > 1 for p in own))
    return next(sets, None)


def _is_list(text: str) -> bool:
    return text.strip()[:1] + text.strip()[-1:] in ("[]", "()", "{}")


def _items(row: Row, column: str, delimiter: str) -> list[str]:
    if column not in row.values:
        raise InputError(f"{row.where} has no {column}. For no label, give an empty list.")
    if isinstance(value := row.values[column], str):
        value = _parsed(value.strip(), row.where) if _is_list(value) else value.split(delimiter)
    items = value if isinstance(value, list | tuple | set) else [value]
    if any(isinstance(item, list | tuple | set | dict) for item in items):
        raise InputError(f"{row.where}: {column} should hold a list of labels, not {value!r}.")
    return [text for item in items if (text := label_text(item)) is not None]


def _parsed(text: str, where: str) -> Any:
    # NumPy prints a list without commas, and Python would join its strings into one.
    if "' '" not in text:
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(text)
            except (ValueError, SyntaxError, RecursionError, TypeError):
                continue
    raise InputError(f'{where}: {text[:80]!r} is not a list like ["a", "b"].')
