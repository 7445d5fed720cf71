"""The ways in which a table gives a row's labels: text, a list, an object or columns of ticks."""

import ast
import collections
import contextlib
import json
import re
import shlex
import warnings
from collections.abc import Collection, Sequence
from typing import Any

from bert_jax.data.labelled.roles import NO, YES, Roles
from bert_jax.data.labelled.rows import Row, as_number, label_text
from bert_jax.errors import InputError

_SEPARATORS = "|;,"
_TICKS = dict.fromkeys(YES, True) | dict.fromkeys(NO, False)
_WRAPPERS = (
    "choices",
    "cats",
    "labels",
    "label",
)  # An object with one such field holds the labels.


def one_label(row: Row, column: str | None, as_written: bool) -> str | None:
    """Returns a row's class, which may stand alone in a list or an object."""
    value = row.values.get(column or "")
    is_printed_list = isinstance(value, str) and not as_written and _is_literal(value)
    if not (is_printed_list or isinstance(value, list | dict)):
        return label_text(value)
    if len(items := _items(row, str(column), "|")) != 1:
        raise InputError(
            f"{row.where}: {column} should hold one label, not {value!r:.80}. For any number of "
            "them, set data.multi_label=True."
        )
    return items[0]


def tick_columns(roles: Roles, names: Sequence[str]) -> tuple[str, ...]:
    """Returns those of the columns in which most of the filled cells are like 0 and 1."""

    def holds_ticks(name: str) -> bool:
        cells = [x.lower() for row in roles.sample if (x := label_text(row.values.get(name)))]
        return 2 * sum(cell in _TICKS for cell in cells) > len(cells)

    return tuple(filter(holds_ticks, names))


def from_columns(row: Row, columns: Sequence[str]) -> tuple[str, ...]:
    """Returns a row's labels, from a column of 0s and 1s for each label."""
    ticks = {name: _TICKS.get(str(row.label(name)).lower()) for name in sorted(columns)}
    if wrong := [name for name, tick in ticks.items() if tick is None]:
        raise InputError(
            f"{row.where}: {wrong[0]} is {row.values.get(wrong[0])!r}, not 0 or 1. If that column "
            "is no label, name those that are in data.label_columns."
        )
    return tuple(name for name, tick in ticks.items() if tick)


def from_cells(
    roles: Roles, rows: Sequence[Row], column: str, separator: str | None
) -> list[tuple[str, ...]]:
    """Returns each row's labels, from a list, an object, or names with a separator between them."""
    texts = [x for row in rows if isinstance(x := row.values.get(column), str) and not _is_list(x)]
    usual = next((mark for mark in _SEPARATORS if any(mark in text for text in texts)), "|")
    lists = [_items(row, column, separator or usual) for row in rows]
    if separator is None and (found := _unsplit_label(texts, usual)):
        roles.refuse(
            f"{roles.source}: the label {found!r} in {column} may be several. Name what stands "
            "between labels, as in data.label_separator=#, or =space. If it is one, set "
            f"data.label_separator='{usual}'."
        )
    ticks = {"0", "1"} if roles.source.old_rules else {"0", "1", "true", "false"}
    items = {item.lower() for own in lists for item in own}
    if len(items) > 1 and items <= ticks:
        lists = _from_ticks(rows, lists)
    return [tuple(sorted(set(own))) for own in lists]


def predicted_labels(row: Row, column: str) -> tuple[str, ...]:
    return tuple(sorted(set(_items(row, column, "|"))))


def find_set_like(labels: Collection[str]) -> str | None:
    """Returns a label that seems to be several labels, if there is one."""
    if found := next((label for label in labels if "|" in label or _is_literal(label)), None):
        return found
    # In a hierarchy, such as "Computers, Software", a part has one place and never stands alone.
    places = collections.defaultdict(set)
    parts = {label: [part.strip() for part in re.split("[;,#](?=.)", label)] for label in labels}
    for own in parts.values():
        for place, part in enumerate(own):
            places[part].add(place if len(own) > 1 else -1)
    sets = (x for x, own in parts.items() if len(own) > 1 and any(len(places[p]) > 1 for p in own))
    return next(sets, None)


def parsed_list(text: str) -> Any:
    """Returns the list or object that JSON, Python or NumPy printed, or else None."""
    if not _is_list(text := text.strip()):
        return None
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    with contextlib.suppress(ValueError):
        words = shlex.split(text[1:-1], posix=False)
        # NumPy prints no commas, and Python would join its strings into one.
        if len(words) > 1 and not any(word.endswith((",", ":")) for word in words):
            text = f"[{','.join(words)}]"
    failures = ValueError, SyntaxError, RecursionError, TypeError, MemoryError
    with contextlib.suppress(*failures), warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(text)
        return list(value) if isinstance(value, tuple | set) else value
    return None


def _from_ticks(rows: Sequence[Row], lists: list[list[str]]) -> list[list[str]]:
    """Turns lists with a tick for each label into the labels' numbers."""
    if len({*map(len, lists)}) == 1 and len(lists[0]) > 1:
        return [[str(n) for n, item in enumerate(own) if _TICKS[item.lower()]] for own in lists]
    if any(len(set(own)) < len(own) for own in lists):  # A list of names would repeat none.
        row = next(row for row, own in zip(rows, lists, strict=True) if len(own) != len(lists[0]))
        raise InputError(f"{row.where} has another number of ticks than {rows[0].where}.")
    return lists


def _unsplit_label(texts: Sequence[str], separator: str) -> str | None:
    """Returns a label that seems to be several labels with another separator between them."""
    labels = dict.fromkeys(part.strip() for text in texts for part in text.split(separator))
    if any(separator in text for text in texts):
        return find_set_like(labels)
    return next((label for label in labels if re.search(r"\w[^\w.'-]+\w", label)), None)


def _is_list(text: str) -> bool:
    return text.strip()[:1] + text.strip()[-1:] in ("[]", "()", "{}")


def _is_literal(text: str) -> bool:
    """Returns whether the text is a printed list, unlike a class such as "(none)" or "[1-5]"."""
    return isinstance(_printed_labels(text), list | dict)


def _printed_labels(text: str) -> Any:
    """Returns `parsed_list`, or the names in a list without quotes, such as [a, b]."""
    if (value := parsed_list(text)) is None and re.fullmatch(r"""[\[{][^'",]+,[^'"]+[\]}]""", text):
        return text[1:-1].split(",")
    return value


def _items(row: Row, column: str, separator: str) -> list[str]:
    if column not in row.values:
        raise InputError(f"{row.where} has no {column}. For no label, give an empty list.")
    value = cell = row.values[column]
    if isinstance(cell, str) and not _is_list(cell):
        value = cell.split(None if separator == "space" else separator)
    elif isinstance(cell, str) and (value := _printed_labels(cell)) is None:
        raise InputError(f'{row.where}: {cell[:80]!r} is not a list like ["a", "b"].')
    while isinstance(value, dict) and len(value) == 1 and _holds_labels(*next(iter(value.items()))):
        [value] = value.values()
    if isinstance(value, dict):
        value = _ticked(value, f"{row.where}: {column}")
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | tuple | set | dict) or item is ... for item in items):
        raise InputError(
            f"{row.where}: {column} should hold names of labels, not {cell!r:.80}. For the spans "
            "of entities, use finetune:ner."
        )
    return [text for item in items if (text := label_text(item)) is not None]


def _holds_labels(name: object, value: object) -> bool:
    return name in _WRAPPERS and isinstance(value, list | dict)


def _ticked(ticks: dict[Any, Any], place: str) -> list[Any]:
    for name, tick in ticks.items():
        if str(label_text(tick)).lower() not in _TICKS:
            is_score = 0 < as_number(str(tick)) < 1
            advice = " Soft labels cannot be learnt: round them." if is_score else ""
            raise InputError(f"{place} has {tick!r:.40} for {name}, not 0 or 1.{advice}")
    return [name for name, tick in ticks.items() if _TICKS[str(label_text(tick)).lower()]]
