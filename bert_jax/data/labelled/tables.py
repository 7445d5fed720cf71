"""The one step that turns any table into rows: CSV, TSV, .xlsx, JSON, Parquet, Arrow or TFDS.

The names of columns are read in lower case.
"""

import collections
import csv
import itertools
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from bert_jax.data.labelled import label_studio
from bert_jax.data.labelled.rows import Row, Table, column_name
from bert_jax.data.labelled.sheets import read_sheet
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.storage.limits import MAX_LINE_CHARS
from bert_jax.storage.text import read_lines

log = logging.getLogger(__name__)

Cells = Iterator[tuple[int, list[str]]]  # of each row, with its first line's number

_LINES_TO_HEADER, _RECORDS_TO_COLUMNS = 10, 10_000

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))


class NoHeader(InputError):
    pass


def read_table(
    source: Source, known: Collection[str], quoted: bool = True, headerless: Sequence[str] = ()
) -> Table:
    """Streams a table.

    Args:
      source: the file, the numbered parts, or the TFDS split.
      known: names of columns, by any of which the header is recognised.
      quoted: whether a TSV may quote its cells although its header does not.
      headerless: the columns of a TSV that has no header, if such a file is allowed.
    """
    if source.has_records or re.match(r"\s*(\{|\[\s*(\{|\[|$))", _first_line(source)):
        return table_of_records(source.records())
    tables = (_with_header(part, known, quoted, headerless) for part in source.parts)
    first = next(tables)
    return Table(first.columns, itertools.chain(first.rows, (r for t in tables for r in t.rows)))


def table_of_records(records: Iterable[tuple[str, dict[str, Any]]]) -> Table:
    flat = ((where, label_studio.flattened(where, record)) for where, record in records)
    rows = (Row(where, {column_name(k): v for k, v in record.items()}) for where, record in flat)
    opening = list(itertools.islice(rows, _RECORDS_TO_COLUMNS))
    columns = {column: None for row in opening for column in row.values}
    return Table(list(columns), itertools.chain(opening, rows))


def _with_header(
    source: Source, known: Collection[str], quoted: bool, headerless: Sequence[str]
) -> Table:
    header = _find_header(source, known, required=not headerless)
    after, delimiter, line = header or (0, "\t", "\t".join(headerless))
    columns = [*map(column_name, _split(line, delimiter))]
    if repeated := [name for name in known if columns.count(name) > 1]:
        raise InputError(f"{source}:{after}: two columns are named {repeated[0]}.")
    may_quote = quoted or line.startswith('"')
    if source.is_sheet:  # A sheet does not store the empty cells at a row's end.
        stored = (row for row in read_sheet(source) if row[0] > after and not _is_blank(row[1]))
        cells: Cells = ((n, row + [""] * (len(columns) - len(row))) for n, row in stored)
    elif delimiter != "\t" or (may_quote and not _quotes_are_text(source, after, len(columns))):
        cells = _quoted_cells(source, after, delimiter)
    else:
        cells = _plain_cells(source, after)
    return Table(columns, _rows(source, columns, cells, decimal_comma=delimiter == ";"))


def _find_header(
    source: Source, known: Collection[str], required: bool
) -> tuple[int, str, str] | None:
    """Returns the number, the delimiter and the text of the first line with a known name."""
    if not (opening := list(itertools.islice(_filled_lines(source), _LINES_TO_HEADER))):
        raise InputError(f"{source} is empty.")
    # The first delimiter is that of a table of one column.
    delimiters = ",\t;|" if ".csv" in source.path.name.lower() else "\t,;|"
    for index, (number, line) in enumerate(opening):
        options = {d: [*map(column_name, _split(line, d))] for d in delimiters}
        if fitting := [(d, names) for d, names in options.items() if set(names) & set(known)]:
            delimiter, names = max(fitting, key=lambda option: len(option[1]))
            widths = [sum(map(bool, _split(above, delimiter))) for _, above in opening[:index]]
            if max(widths, default=0) >= max(2, len(names)):
                break  # The lines above are rows of data, so this one is too.
            if index:
                log.warning(f"{source}: the header is line {number}. What is above it is left out.")
            return number, delimiter, line
    if required:
        raise NoHeader(
            f"{source}:{opening[0][0]}: expected a header with a column such as "
            f"{' or '.join(list(known)[:3])}, not {opening[0][1][:80]!r}."
        )
    return None


def _filled_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Yields the lines that are not blank. A sheet's rows come as the lines of a TSV."""
    lines = read_lines(source.path, source.encoding)
    if source.is_sheet:
        lines = ((n, "\t".join(" ".join(c.split()) for c in row)) for n, row in read_sheet(source))
    return (line for line in lines if line[1].strip())


def _first_line(source: Source) -> str:
    return "" if source.is_sheet else next(_filled_lines(source), (0, ""))[1]


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _plain_cells(source: Source, after: int) -> Cells:
    lines = itertools.islice(read_lines(source.path, source.encoding), after, None)
    return ((number, line.split("\t") if line else []) for number, line in lines)


def _quoted_cells(source: Source, after: int, delimiter: str) -> Cells:
    lines = itertools.islice(read_lines(source.path, source.encoding), after, None)
    texts, first = (line + "\n" for _, line in lines), after + 1
    reader = csv.reader(texts, delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            yield first, cells
            first = after + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}:{first}: a quote in this row is not closed, or text follows it "
            f'({error}). Inside a quoted cell, write a quote as "".'
        ) from None


def _quotes_are_text(source: Source, after: int, width: int) -> bool:
    """Returns whether reading a TSV's quotes would fail, or join rows that are whole without it."""
    try:
        plain, quoted = (
            collections.Counter(len(cells) for _, cells in rows if not _is_blank(cells))
            for rows in (_plain_cells(source, after), _quoted_cells(source, after, "\t"))
        )
    except InputError:
        return True
    return set(plain) == {width} and quoted != plain


def _rows(source: Source, columns: list[str], rows: Cells, decimal_comma: bool) -> Iterator[Row]:
    for number, cells in rows:
        where = f"{source}:{number}"
        # In a lone column, an empty text or one like the header is still a row.
        if not cells or (len(columns) > 1 and _is_blank(cells)):
            continue
        if len(columns) > 1 and [*map(column_name, cells[: len(columns)])] == columns:
            source.account.leave_out(where, "repeated header(s)")
        elif len(cells) < len(columns) or not _is_blank(cells[len(columns) :]):
            raise InputError(
                f"{where}: {len(cells)} cell(s), but there are {len(columns)} columns: "
                f"{', '.join(columns)}."
            )
        else:
            yield Row(where, dict(zip(columns, cells, strict=False)), decimal_comma)


def _is_blank(cells: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in cells)
