"""The ways in which a table gives a row's labels: text, a list, an object, or a column for each.

A tick is a value such as 1 or false, which says whether a row has one label.
"""

import collections
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from bert_jax.data.labelled.printed_lists import in_brackets, parsed_list
from bert_jax.data.labelled.roles import NO, YES, Roles
from bert_jax.data.labelled.rows import Row, as_number, label_text
from bert_jax.errors import InputError

_SEPARATORS = "|;,"
_TICKS = dict.fromkeys(YES, True) | dict.fromkeys(NO, False)
# An object with one such field holds the labels.
_WRAPPERS = ("choices", "cats", "labels", "label")


class Form(NamedTuple):
    """How the cells of one column list their labels. The training file decides what is None."""

    separator: str | None = None
    has_ticks: bool | None = None


def one_label(row: Row, column: str, as_written: bool) -> str | None:
    """Returns a row's class, which may stand alone in a list or an object."""
    value = row.values.get(column)
    is_printed = isinstance(value, str) and not as_written and _printed_labels(value) is not None
    if not (is_printed or isinstance(value, list | dict)):
        return label_text(value)
    if len(items := _items(row, column, "|")) > 1:
        raise InputError(
            _soft_labels(row, column)
            or f"{row.where}: {column} should hold one label, not {value!r:.80}. For any number of "
            "them, set data.multi_label=True."
        )
    return items[0] if items else None


def tick_columns(roles: Roles, names: Iterable[str]) -> tuple[str, ...]:
    """Returns those of the columns in which most filled cells are ticks, or are meant as such."""

    def holds_ticks(name: str) -> bool:
        cells = [x.lower() for row in roles.sample if (x := label_text(row.values.get(name)))]
        return 2 * sum(x in _TICKS or x == "x" or 0 < as_number(x) < 1 for x in cells) > len(cells)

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


def form_of(roles: Roles, rows: Sequence[Row], column: str, stated: Form) -> Form:
    """Completes the stated form from the rows."""
    cells = (row.values.get(column) for row in rows)
    texts = [x for x in cells if isinstance(x, str) and _printed_labels(x) is None]
    if call := next((x for x in texts if re.fullmatch(r"(set|c|character)\(.*\)", x)), None):
        roles.refuse(f'{roles.source}: {call!r:.80} in {column} is not a list like ["a", "b"].')
    usual = next((mark for mark in _SEPARATORS if any(mark in text for text in texts)), "|")
    if stated.separator is None and (found := _unsplit_label(texts, usual)):
        roles.refuse(
            f"{roles.source}: the label {found!r} in {column} may be several. Name what stands "
            "between labels, as in data.label_separator=#, or =space. If it is one, set "
            f"data.label_separator='{usual}'."
        )
    if message := next(filter(None, (_soft_labels(row, column) for row in rows)), None):
        roles.refuse(message)
    separator = stated.separator or usual
    if stated.has_ticks is not None:
        return Form(separator, stated.has_ticks)
    lists = [[x.lower() for x in _items(row, column, separator)] for row in rows]
    items, is_even = {x for own in lists for x in own}, len({*map(len, lists)}) == 1
    if roles.source.old_rules:
        return Form(separator, items == {"0", "1"} and is_even and len(lists[0]) > 1)
    # A list of names would repeat none, and lists of the same two names could not tell rows apart.
    repeats = any(len(set(own)) < len(own) for own in lists)
    is_vector = repeats or (is_even and len(items) == len(lists[0]) == 2)
    return Form(separator, is_vector and all(x in _TICKS or x[0] == "-" for x in items))


def from_cell(row: Row, column: str, form: Form) -> tuple[str, ...]:
    """Returns a row's labels. In a list of ticks, each label is named by its place."""
    items = _items(row, column, form.separator or "|")
    if form.has_ticks:
        if wrong := [item for item in items if item.lower() not in _TICKS]:
            raise InputError(f"{row.where}: {column} has {wrong[0]!r} in a list of 0s and 1s.")
        items = [str(place) for place, item in enumerate(items) if _TICKS[item.lower()]]
    return tuple(sorted(set(items)))


def check_ticks_are_even(rows: Sequence[Row], column: str, form: Form) -> None:
    sizes = [len(_items(row, column, form.separator or "|")) for row in rows if form.has_ticks]
    if odd := [row for row, size in zip(rows, sizes, strict=False) if size != sizes[0]]:
        raise InputError(f"{odd[0].where} has another number of ticks than {rows[0].where}.")


def find_set_like(labels: Collection[str]) -> str | None:
    """Returns a label that seems to be several labels, if there is one."""
    if found := next((x for x in labels if "|" in x or _printed_labels(x) is not None), None):
        return found
    # In a hierarchy, such as "Computers, Software", a part has one place and never stands alone.
    places = collections.defaultdict(set)
    parts = {label: [part.strip() for part in re.split("[;,#](?=.)", label)] for label in labels}
    for own in parts.values():
        for place, part in enumerate(own):
            places[part].add(place if len(own) > 1 else -1)
    sets = (x for x, own in parts.items() if len(own) > 1 and any(len(places[p]) > 1 for p in own))
    return next(sets, None)


def _unsplit_label(texts: Sequence[str], separator: str) -> str | None:
    """Returns a label that seems to be several labels with another separator between them."""
    labels = dict.fromkeys(part.strip() for text in texts for part in text.split(separator))
    if any(separator in text for text in texts):
        return find_set_like(labels)
    return next((label for label in labels if re.search(r"\w[^\w.'-]+\w", label)), None)


def _printed_labels(text: str) -> Any:
    """Returns `parsed_list`, or the names in a list without quotes, such as [a, b]."""
    is_unquoted = in_brackets(text) and text[0] != "(" and "," in text and not set(text) & {*"'\""}
    value = parsed_list(text)
    return text.strip()[1:-1].split(",") if value is None and is_unquoted else value


def _items(row: Row, column: str, separator: str) -> list[str]:
    return [text for item in _cell_items(row, column, separator) if (text := label_text(item))]


def _cell_items(row: Row, column: str, separator: str) -> list[Any]:
    if column not in row.values:
        raise InputError(f"{row.where} has no {column}. For no label, give an empty list.")
    place, cell = f"{row.where}: {column}", row.values[column]
    if not isinstance(value := cell, str) or (value := _printed_labels(cell)) is not None:
        items = _listed(value, place)
    elif in_brackets(cell):
        raise InputError(f'{row.where}: {cell[:80]!r} is not a list like ["a", "b"].')
    else:
        items = cell.split(None if separator == "space" else separator)
    if any(isinstance(item, list | tuple | set | dict) or item is ... for item in items):
        raise InputError(
            f"{place} should hold names of labels, not {cell!r:.80}. For the spans of entities, "
            "use finetune:ner."
        )
    return items


def _soft_labels(row: Row, column: str) -> str | None:
    """Returns a message if the cell is a vector with fractions or gaps."""
    items = _cell_items(row, column, "|")
    is_numbers = all(isinstance(item, int | float | None) for item in items) and len(items) > 1
    if is_numbers and any(item is None or 0 < item < 1 for item in items):
        return f"{row.where}: {column} is {items!r:.80}. Soft labels and gaps cannot be learnt."
    return None


def _listed(value: Any, place: str) -> list[Any]:
    """Returns a list's items, or the names that an object ticks."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    inner = [x for name, x in value.items() if name in _WRAPPERS and isinstance(x, list | dict)]
    if len(inner) == len(value) == 1:
        return _listed(inner[0], place)
    ticks = {name: _TICKS.get(str(label_text(tick)).lower()) for name, tick in value.items()}
    if wrong := [name for name, tick in ticks.items() if tick is None]:
        raise InputError(
            f"{place} has {value[wrong[0]]!r:.40} for {wrong[0]}, not 0 or 1. Soft labels and gaps "
            "cannot be learnt."
        )
    return [name for name, tick in ticks.items() if tick]
