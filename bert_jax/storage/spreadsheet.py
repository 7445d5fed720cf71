"""Escaping CSV and TSV cells that a spreadsheet would run as formulas."""

import re
from typing import Any

# A quote in front makes a spreadsheet show the rest as it is. Signed numbers need none.
_FORMULA = re.compile(r"(?![+-][\d.]+(e[+-]?\d+)?$)'*[=+\-@\t\r]")


def as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_text(cell: Any) -> Any:
    is_escaped = isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell[1:])
    return cell[1:] if is_escaped else cell
