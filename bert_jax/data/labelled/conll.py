"""Tagged sentences: CoNLL's columns, with a word on each line, or the records of a TFDS set."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.storage.text import read_lines

DOCUMENT_START = "-DOCSTART-"
_WORD_FIELDS = ("tokens", "words")
_TAG_FIELDS = ("ner", "ner_tags", "tags", "labels")


class Sentence(NamedTuple):
    where: str
    words: tuple[str, ...]
    tags: tuple[str, ...] | None = None
    document: int | None = None  # None if the data does not mark documents
    text: str | None = None  # that the words were split from


def read_sentences(source: Source, tag_column: str | None = None) -> list[Sentence]:
    """Words are in the first column. Tags are in the last, or in `tag_column`, counted from 1."""
    if source.has_records:
        return [_from_record(where, r, tag_column) for where, r in source.records()]
    if tag_column is not None and not (tag_column.isdecimal() and int(tag_column) > 1):
        raise InputError(
            f"data.label_column is {tag_column!r}, but {source} takes a number from 2."
        )
    sentences = []
    for number, document, rows in _blocks(source):
        columns = list(zip(*rows, strict=True))
        column = int(tag_column or len(columns))
        tags = columns[column - 1] if 1 < column <= len(columns) else None
        sentences.append(Sentence(f"{source}:{number}", columns[0], tags, document))
    return sentences


def conll_text(sentences: Sequence[Sentence], predicted: Sequence[Sequence[str]]) -> str:
    """What conlleval reads: the word, its gold tag if there is one, and the predicted tag."""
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
    """Each sentence's first line, document and rows."""
    rows: list[list[str]] = []
    first, width, document = 0, 0, None
    for number, raw in read_lines(source.path, source.encoding):
        # Only ASCII spaces separate: a word may be, or hold, any other kind.
        line = raw.strip(" \t")
        parts = (part.strip(" ") for part in line.split("\t" if "\t" in line else " "))
        cells = list(filter(None, parts))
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


def _from_record(where: str, record: dict[str, Any], tag_field: str | None) -> Sentence:
    words = next((record[name] for name in _WORD_FIELDS if name in record), None)
    fields = (tag_field,) if tag_field else _TAG_FIELDS
    tags = next((record[name] for name in fields if name in record), None)
    if not isinstance(words, list):
        raise InputError(f"{where}: no list of tokens among {', '.join(record)}.")
    if tags is None or None in tags:
        return Sentence(where, tuple(words))
    if len(tags) != len(words):
        raise InputError(f"{where}: {len(words)} words, but {len(tags)} tags.")
    return Sentence(where, tuple(words), tuple(map(str, tags)))
