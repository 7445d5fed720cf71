"""Tagged sentences: CoNLL's columns, with a word on each line, or records with two lists."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.storage.text import holds_json_records, read_lines

DOCUMENT_START = "-DOCSTART-"
_WORD_FIELDS = ("tokens", "words")
_TAG_FIELDS = ("ner", "ner_tags", "tags", "labels")
_CONLLU_COLUMNS, _FORM, _UPOS = 10, 2, 4
_COMMENT = re.compile(r"#( [^\t]*(=|:).*| newdoc.*| newpar.*)")
_NO_WORD_OF_ITS_OWN = re.compile(r"\d+[-.]\d+")  # CoNLL-U's ranges and empty nodes


class Sentence(NamedTuple):
    where: str
    words: tuple[str, ...]
    tags: tuple[str, ...] | None = None
    document: int | None = None  # None if the data does not mark documents
    text: str | None = None  # that the words were split from


def read_sentences(
    source: Source, tag_column: str | None = None, word_column: str | None = None
) -> Iterator[Sentence]:
    """Yields the sentences. Columns count from 1: by default words are first, and tags last."""
    if source.has_records or holds_json_records(source.path, source.encoding):
        yield from (_from_record(*placed, tag_column, word_column) for placed in source.records())
        return
    for name, stated, least in (("label", tag_column, 2), ("word", word_column, 1)):
        if stated is not None and not (stated.isdecimal() and int(stated) >= least):
            raise InputError(
                f"data.{name}_column is {stated!r}, but {source} takes a number from {least}."
            )
    usual = _usual_columns(source)
    words = int(word_column or usual[0])
    for number, document, rows in _blocks(source):
        columns = list(zip(*rows, strict=True))
        if words > len(columns) or int(tag_column or 0) == words:
            raise InputError(
                f"{source}:{number}: its words cannot be in column {words}. See data.word_column."
            )
        tags = int(tag_column or usual[1] or len(columns))
        own = columns[tags - 1] if tags != words and tags <= len(columns) else None
        yield Sentence(f"{source}:{number}", columns[words - 1], own, document)


def _usual_columns(source: Source) -> tuple[int, int | None]:
    """Returns the columns of the words and of the tags (None: the last), guessed from the file."""
    opening = [rows for _, _, rows in itertools.islice(_blocks(source), 20)]
    numbers = [[row[0] for row in rows] for rows in opening if len(rows) > 1 and len(rows[0]) > 2]
    if not numbers or not all(map(_counts_up, numbers)):
        return 1, None
    return _FORM, _UPOS if len(opening[0][0]) == _CONLLU_COLUMNS else None


def _counts_up(cells: Sequence[str]) -> bool:
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    return len(numbers) == len(cells) and numbers == list(range(numbers[0], numbers[-1] + 1))


def conll_text(sentences: Sequence[Sentence], predicted: Sequence[Sequence[str]]) -> str:
    """Returns lines for conlleval: a word, its gold tag if it has one, and the predicted tag."""
    separator = "\t" if any(" " in word for s in sentences for word in s.words) else " "
    blocks, document = [], None
    for sentence, tags in zip(sentences, predicted, strict=True):
        columns = [sentence.words, *([sentence.tags] if sentence.tags else []), tags]
        if sentence.document != document:
            blocks.append(separator.join([DOCUMENT_START, *"O" * (len(columns) - 1)]) + "\n")
            document = sentence.document
        blocks.append("".join(separator.join(row) + "\n" for row in zip(*columns, strict=True)))
    return "\n".join(blocks)


def _blocks(source: Source) -> Iterator[tuple[int, int | None, list[list[str]]]]:
    """Yields each sentence's first line number, document number and rows."""
    rows: list[list[str]] = []
    first, width, document = 0, 0, None
    for number, raw in read_lines(source.path, source.encoding):
        # Only ASCII spaces separate: a word may be, or hold, any other kind.
        line = raw.strip(" \t")
        parts = (part.strip(" ") for part in line.split("\t" if "\t" in line else " "))
        cells = list(filter(None, parts))
        if not rows and _COMMENT.fullmatch(line):
            document = (document or 0) + 1 if line.startswith("# newdoc") else document
            continue
        if len(cells) == _CONLLU_COLUMNS and _NO_WORD_OF_ITS_OWN.fullmatch(cells[0]):
            continue
        if not line or cells[0] == DOCUMENT_START:
            if rows:
                yield first, document, rows
            rows, document = [], (document or 0) + 1 if line else document
            continue
        if len(cells) != (width := width or len(cells)):
            raise InputError(
                f"{source}:{number}: {len(cells)} column(s), but the file's first word has {width}."
            )
        first = first if rows else number
        rows.append(cells)
    if rows:
        yield first, document, rows


def _from_record(
    where: str, record: dict[str, Any], tag_field: str | None, word_field: str | None
) -> Sentence:
    fields: Sequence[str] = (word_field,) if word_field else _WORD_FIELDS
    words = next((record[name] for name in fields if name in record), None)
    fields = (tag_field,) if tag_field else _TAG_FIELDS
    tags = next((record[name] for name in fields if name in record), None)
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise InputError(f"{where}: no list of tokens among {', '.join(record)}.")
    if tags is not None and not isinstance(tags, list):
        raise InputError(f"{where}: its tags should be a list, not {tags!r}.")
    if tags and all(type(tag) is int for tag in tags):
        raise InputError(
            f"{where}: its tags are numbers, which do not say where entities begin and end. Write "
            "their names, or save the data as Parquet with `datasets`, which keeps them."
        )
    if tags is None or None in tags:
        return Sentence(where, tuple(words))
    if len(tags) != len(words):
        raise InputError(f"{where}: {len(words)} words, but {len(tags)} tags.")
    return Sentence(where, tuple(words), tuple(map(str, tags)))
