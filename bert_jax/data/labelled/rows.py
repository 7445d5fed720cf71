"""A table as every reader sees it: named columns, and rows that know their place in the file."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from bert_jax.errors import InputError

INDEX_COLUMNS = ("index", "idx")


class Row(NamedTuple):
    where: str
    values: dict[str, Any]
    decimal_comma: bool = False  # as in the tables that have semicolons between their cells
    document: int | None = None  # of a tagged sentence, if its file marks documents

    def text(self, column: str) -> str:
        value = self.values.get(column)
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            found = "missing" if value is None else f"a {type(value).__name__}"
            raise InputError(f"{self.where}: {column} is {found}, and should be text.")
        return str(value)

    def label(self, column: str | None) -> str | None:
        """Returns the cell as a label, or None if it is blank. 3.0 is spelt as 3."""
        value = self.values.get(column or "")
        if isinstance(value, list | dict):
            raise InputError(f"{self.where}: {column} should hold one value, not {value!r:.80}.")
        return label_text(value)

    def number(self, column: str | None) -> float:
        text = self.label(column) or ""
        if not self.decimal_comma and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
            raise InputError(f"{self.where}: the comma in {text} may mark decimals or thousands.")
        if not math.isfinite(number := as_number(text)):
            raise InputError(f"{self.where}: {text!r} is not a number.")
        return number


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[Row]

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.columns), None)


def column_name(cell: str) -> str:
    return cell.strip().lower()


def label_text(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    text = str(value).strip()
    return (text.removesuffix(".0") if text[:-2].lstrip("-").isdecimal() else text) or None


def as_number(text: str) -> float:
    """Returns the number, which may have a decimal comma, or NaN if the text is none."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan
