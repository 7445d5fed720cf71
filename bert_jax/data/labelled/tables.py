"""Tables with named columns: CSV, TSV, .xlsx and records. Names are read in lower case."""

import collections
import csv
import itertools
import logging
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from bert_jax.data.labelled.sheets import read_sheet
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.storage.limits import MAX_LINE_CHARS
from bert_jax.storage.text import read_lines

log = logging.getLogger(__name__)

Lines = Iterable[tuple[int, str]]
Cells = Iterator[tuple[int, list[str]]]  # of each row, with its first line's number

INDEX_COLUMNS = ("index", "idx")
_DELIMITERS = "\t,;|"
_LINES_TO_HEADER, _RECORDS_TO_COLUMNS = 10, 10_000

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))


class NoHeader(InputError):
    @classmethod
    def at(cls, source: Source, line: tuple[int, str], known: Collection[str]) -> "NoHeader":
        return cls(
            f"{source}:{line[0]}: expected a header with a column such as "
            f"{' or '.join(list(known)[:3])}, not {line[1][:80]!r}."
        )


class Row(NamedTuple):
    where: str
    values: dict[str, Any]
    decimal_comma: bool = False  # as in the tables that have semicolons between their cells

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
            raise InputError(
                f"{self.where}: {column} should hold one label, not {value!r}. For several, set "
                "data.multi_label=True."
            )
        return label_text(value)

    def number(self, column: str | None) -> float:
        text = self.label(column) or ""
        if not self.decimal_comma and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
            raise InputError(f"{self.where}: the comma in {text} may mark decimals or thousands.")
        if not math.isfinite(number := as_number(text)):
            raise InputError(f"{self.where}: {text!r} is not a number.")
        return number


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


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[Row]

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.columns), None)


def read_table(
    source: Source, known: Collection[str], quoted: bool = True, headerless: Sequence[str] = ()
) -> Table:
    """Streams a table.

    Args:
      source: the file or TFDS split.
      known: names of columns, by any of which the header is recognised.
      quoted: whether a TSV may quote its cells although its header does not.
      headerless: the columns of a TSV that has no header, if such a file is allowed.
    """
    if source.has_records:
        return _from_records(source.records())
    if source.path.suffix.lower() == ".xlsx":
        return _from_sheet(source, known)
    filled = (line for line in read_lines(source.path, source.encoding) if line[1].strip())
    if not (opening := list(itertools.islice(filled, _LINES_TO_HEADER))):
        raise InputError(f"{source} is empty.")
    if re.match(r"\s*(\{|\[\s*(\{|$))", opening[0][1]):
        return _from_records(source.records())
    # The order decides for a header of one column.
    delimiters = ("," if ".csv" in source.path.name.lower() else "") + _DELIMITERS
    if found := _find_header(source, opening, known, delimiters):
        after, delimiter, columns = found
    elif headerless:
        after, delimiter, columns = 0, "\t", list(headerless)
    else:
        raise NoHeader.at(source, opening[0], known)

    def lines() -> Lines:
        return itertools.islice(read_lines(source.path, source.encoding), after, None)

    if delimiter != "\t":
        cells = _quoted_cells(source, lines(), delimiter)
    elif quoted or dict(opening).get(after, "").startswith('"'):
        cells = _tsv_cells(source, lines, len(columns))
    else:
        cells = _plain_cells(lines())
    return Table(columns, _rows(source, columns, cells, decimal_comma=delimiter == ";"))


def _from_sheet(source: Source, known: Collection[str]) -> Table:
    rows = (row for row in read_sheet(source.path) if not _is_blank(row[1]))
    opening = list(itertools.islice(rows, _LINES_TO_HEADER))
    lines = [(number, "\t".join(" ".join(c.split()) for c in row)) for number, row in opening]
    if not lines:
        raise InputError(f"{source} is empty.")
    if not (found := _find_header(source, lines, known, "\t")):
        raise NoHeader.at(source, lines[0], known)
    after, _, columns = found
    # A sheet does not store the empty cells at a row's end.
    padded = (
        (number, cells + [""] * (len(columns) - len(cells)))
        for number, cells in itertools.chain(opening, rows)
        if number > after
    )
    return Table(columns, _rows(source, columns, padded))


def _from_records(records: Iterator[tuple[str, dict[str, Any]]]) -> Table:
    rows = (Row(where, {_name(k): v for k, v in record.items()}) for where, record in records)
    opening = list(itertools.islice(rows, _RECORDS_TO_COLUMNS))
    columns = {column: None for row in opening for column in row.values}
    return Table(list(columns), itertools.chain(opening, rows))


def _find_header(
    source: Source, opening: Sequence[tuple[int, str]], known: Collection[str], delimiters: str
) -> tuple[int, str, list[str]] | None:
    """Returns the header's line number, the delimiter and the columns, if there is a header."""
    for index, (number, line) in enumerate(opening):
        options = {d: [_name(cell) for cell in _split(line, d)] for d in delimiters}
        fitting = [d for d, columns in options.items() if set(columns) & set(known)]
        if not fitting:
            continue
        delimiter = max(fitting, key=lambda d: len(options[d]))
        columns = options[delimiter]
        widths = [sum(map(bool, _split(above, delimiter))) for _, above in opening[:index]]
        if any(width >= max(2, len(columns)) for width in widths):
            return None  # The lines above are rows of data, so this one is too.
        if repeated := [name for name in known if columns.count(name) > 1]:
            raise InputError(f"{source}:{number}: two columns are named {repeated[0]}.")
        if index:
            log.warning("%s: the header is line %d. What is above it is left out.", source, number)
        return number, delimiter, columns
    return None


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _name(cell: str) -> str:
    return cell.strip().lower()


def _plain_cells(lines: Lines) -> Cells:
    return ((number, line.split("\t") if line else []) for number, line in lines)


def _quoted_cells(source: Source, lines: Lines, delimiter: str) -> Cells:
    numbers: list[int] = []  # of the lines that the row being read has taken

    def texts() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield line + "\n"

    try:
        for cells in csv.reader(texts(), delimiter=delimiter, strict=True, skipinitialspace=True):
            yield numbers[0], cells
            numbers.clear()
    except csv.Error as error:
        raise InputError(
            f"{source}:{numbers[0]}: a quote in this row is not closed, or text follows it "
            f'({error}). Inside a quoted cell, write a quote as "".'
        ) from None


def _tsv_cells(source: Source, lines: Callable[[], Lines], width: int) -> Cells:
    """Some programs quote a TSV's cells and some do not. Quotes count only if they join no rows."""

    def survey(rows: Cells) -> tuple[int, bool]:
        """Returns the number of rows, and whether each has a cell for every column."""
        fits = collections.Counter(len(cells) == width or _is_blank(cells) for _, cells in rows)
        return fits.total(), not fits[False]

    plain, is_whole = survey(_plain_cells(lines()))
    try:
        quoted, is_whole_quoted = survey(_quoted_cells(source, lines(), "\t"))
        is_plain = is_whole and (quoted < plain or not is_whole_quoted)
    except InputError:
        is_plain = True
    yield from _plain_cells(lines()) if is_plain else _quoted_cells(source, lines(), "\t")


def _rows(
    source: Source, columns: list[str], rows: Cells, decimal_comma: bool = False
) -> Iterator[Row]:
    for number, cells in rows:
        if len(columns) == 1:  # Here an empty text, or one like the header, is still a row.
            if not cells:
                continue
        # Files that were joined repeat their header.
        elif _is_blank(cells) or [_name(cell) for cell in cells[: len(columns)]] == columns:
            continue
        if len(cells) < len(columns) or not _is_blank(cells[len(columns) :]):
            raise InputError(
                f"{source}:{number}: {len(cells)} cell(s), but there are {len(columns)} columns: "
                f"{', '.join(columns)}."
            )
        yield Row(f"{source}:{number}", dict(zip(columns, cells, strict=False)), decimal_comma)


def _is_blank(cells: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in cells)
