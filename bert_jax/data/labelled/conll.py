"""Files with a word on each line and a blank line between sentences, as CoNLL's are.

Such a file is read as a table with a row for each sentence and a list in each cell. Its columns
have the names in its header, or else numbers from 1.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bert_jax.data.labelled.rows import Row, Table, column_name
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.storage.text import read_lines

DOCUMENT_START = "-DOCSTART-"
CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
WORD_NAMES = ("tokens", "words", "token", "word", "form")

_TAG_NAME = re.compile(r"(\w+[-_])?(tag|label|ner?|[ux]?pos|chunk|entity|iob2?|bio|class)s?")
_STATED_COMMENT = re.compile(r"#( [^\t]*(=|:).*| newdoc.*| newpar.*)")
_COLUMNS_COMMENT = "# global.columns ="
_NO_WORD_OF_ITS_OWN = re.compile(r"\d+[-.]\d+")  # CoNLL-U's ranges and empty nodes
_OPENING_SENTENCES = 20


class _Line(NamedTuple):
    number: int
    text: str
    cells: list[str]


def read_columns(source: Source) -> Table:
    opening = [*itertools.islice(_blocks(source), _OPENING_SENTENCES)]
    lines = [line for block in opening for line in block]
    # Lines that start with # may be comments, so the file's shape comes from the others.
    plain = [[x.cells for x in block if not _may_be_no_word(x)] for block in opening]
    first = next((rows[0] for rows in plain if rows), lines[-1].cells if lines else [])
    header = [*map(column_name, first)] if _is_header(first) and not source.old_rules else None
    counts = [[cells[0] for cells in rows if cells != first or not header] for rows in plain]
    is_numbered = len(first) > 2 and counts_words(counts)
    names = header or _stated_names(lines)
    is_conllu = is_numbered or ".conllu" in source.path.name.lower()
    if not names and is_conllu and len(first) == len(CONLLU):
        names = list(CONLLU)
    if not names or len(set(names)) != len(first):
        names = [str(number) for number in range(1, len(first) + 1)]
    parts = (dataclasses.replace(source, path=path) for path in (source.path, *source.more_paths))
    return Table(names, (row for x in parts for row in _rows(x, names, header, is_numbered)))


def counts_words(sentences: Sequence[Sequence[str]]) -> bool:
    """Returns whether a column holds each word's number, given its cells in each sentence."""
    cells = [[x for x in own if not _NO_WORD_OF_ITS_OWN.fullmatch(x)] for own in sentences]
    if not all(cell.isdecimal() and len(cell) < 12 for own in cells for cell in own):
        return False
    steps = {int(b) - int(a) for own in cells for a, b in itertools.pairwise(own)}
    return steps == {1}


def _is_header(cells: Sequence[str]) -> bool:
    names = [*map(column_name, cells)]
    return bool({*WORD_NAMES, "text"} & set(names)) and any(map(_TAG_NAME.fullmatch, names))


def _stated_names(lines: Sequence[_Line]) -> list[str] | None:
    """Returns the columns that CoNLL-U Plus names in its first line."""
    if lines and lines[0].text.startswith(_COLUMNS_COMMENT):
        return lines[0].text.removeprefix(_COLUMNS_COMMENT).lower().split()
    return None


def _may_be_no_word(line: _Line) -> bool:
    return line.text.startswith("#") or line.cells[0] == DOCUMENT_START


def _is_comment(line: _Line, width: int, is_numbered: bool) -> bool:
    """Returns whether a line above a sentence is a comment. `# O` and `#tag O` are words."""
    fits = len(line.cells) == width and not is_numbered
    return line.text.startswith("#") and (bool(_STATED_COMMENT.fullmatch(line.text)) or not fits)


def _rows(
    source: Source, names: list[str], header: list[str] | None, is_numbered: bool
) -> Iterator[Row]:
    document = None
    for block in _blocks(source):
        words: list[_Line] = []
        for line in block:
            where = f"{source}:{line.number}"
            if line.cells[0] == DOCUMENT_START:
                document = (document or 0) + 1
            elif not words and _is_comment(line, len(names), is_numbered):
                document = (document or 0) + 1 if line.text.startswith("# newdoc") else document
                source.account.leave_out(where, "comment line(s)")
            elif header and [*map(column_name, line.cells)] == header:
                source.account.leave_out(where, "header(s)")
            elif len(line.cells) >= len(CONLLU) and _NO_WORD_OF_ITS_OWN.fullmatch(line.cells[0]):
                source.account.leave_out(where, "range(s) of words or empty node(s)")
            elif len(line.cells) != len(names):
                raise InputError(
                    f"{where}: {len(line.cells)} column(s), but the file's first word has "
                    f"{len(names)}."
                )
            else:
                words.append(line)
        if words:
            columns = map(list, zip(*(line.cells for line in words), strict=True))
            values = dict(zip(names, columns, strict=True))
            yield Row(f"{source}:{words[0].number}", values, document=document)


def _blocks(source: Source) -> Iterator[list[_Line]]:
    """Yields the lines between blank lines. The start of a document begins a block too."""
    block: list[_Line] = []
    for number, raw in read_lines(source.path, source.encoding):
        # Only ASCII spaces separate: a word may be, or hold, any other kind.
        text = raw.strip(" \t")
        parts = (part.strip(" ") for part in text.split("\t" if "\t" in text else " "))
        cells = list(filter(None, parts))
        if block and (not cells or cells[0] == DOCUMENT_START):
            yield block
            block = []
        if cells:
            block.append(_Line(number, text, cells))
    if block:
        yield block
