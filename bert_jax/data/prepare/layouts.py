"""Detecting the layout of a text file, and finding the documents in each layout."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from xml.sax.saxutils import unescape

import sentencex

from bert_jax.data.labelled.splits import Source
from bert_jax.data.labelled.tables import NoHeader, Table, read_table
from bert_jax.errors import InputError
from bert_jax.storage import limits
from bert_jax.storage.files import Path
from bert_jax.storage.text import JSON_START, JSON_SUFFIXES, ByteRange, read_json_lines, read_lines

LAYOUTS = {
    "sentences": "a sentence on each line, a blank line between documents",
    "paragraphs": "a paragraph on each line, a blank line between documents",
    "lines": "a document on each line",
    "prose": "one document, a blank line between paragraphs",
    "wikiextractor": "articles between <doc> and </doc>",
    "jsonl": "a JSON object with a document on each line",
    "csv": "a table with a header, and a document in each row",
}
WITH_FIELDS = ("jsonl", "csv")

# Longer passages are cut, which bounds the memory and time of splitting and tokenizing one.
MAX_PASSAGE_CHARS = 20_000

_SAMPLE_LINES = 2_000
_SAMPLE_LINE_CHARS = 2_000
# Sentence-final punctuation, including that of Chinese, Devanagari, Arabic, Armenian and Ethiopic.
_STOP = r"[.!?\u2026\u3002\uff01\uff1f\u0964\u0965\u061f\u06d4\u0589\u1362][\"'\u201d\u2019)\]]*"
_ENDS_A_SENTENCE = re.compile(rf"({_STOP}|:)$")
_STOP_INSIDE = re.compile(rf"{_STOP}\s")
_WIKI40B_MARKER = re.compile("_START_ARTICLE_|_START_SECTION_|_START_PARAGRAPH_|_NEWLINE_")


class Passage(NamedTuple):
    """A piece of a document, such as a paragraph. No sentence crosses two passages."""

    text: str
    opens_document: bool = False
    is_sentence: bool = False

    @property
    def size(self) -> int:
        return len(self.text) + 16  # Even an empty passage takes room.


def detect_layout(path: Path, encoding: str) -> str | None:
    """Guesses the layout from the first lines. Returns None if the file holds no text."""
    stripped = (line.strip() for _, line in read_lines(path, encoding))
    first = next(filter(None, stripped), None)
    if first is None:
        return None
    if re.match(r"<doc\s.*>$", first):
        return "wikiextractor"
    if JSON_SUFFIXES & set(path.suffixes) or _looks_like_json(first):
        return "jsonl"
    if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes}:
        return "csv"
    head = itertools.islice(itertools.chain([first], stripped), _SAMPLE_LINES)
    lines = [line[:_SAMPLE_LINE_CHARS] for line in head]
    if _is_hard_wrapped(lines):
        return "prose"
    filled = [line for line in lines if line]
    several_sentences = sum(len(sentencex.segment("en", line)) > 1 for line in filled) / len(filled)
    blocks = [len(list(block)) for has_text, block in itertools.groupby(lines, bool) if has_text]
    if sum(size > 1 for size in blocks) * 2 < len(blocks):  # Most lines stand alone.
        return "prose" if several_sentences > 0.1 else "sentences"
    return "paragraphs" if several_sentences > 0.3 else "sentences"


def read_passages(
    path: Path, layout: str, encoding: str, text_field: str, within: ByteRange | None = None
) -> Iterator[Passage]:
    if layout == "jsonl":
        for number, record in read_json_lines(path, encoding, within):
            yield from passages_of_record(record, text_field, f"{path}:{number}")
        return
    if layout == "csv":
        for row in _table(path, encoding, text_field).rows:
            yield from passages_of_record(row.values, text_field.lower(), row.where)
        return
    if layout == "wikiextractor":
        yield from _articles(path, encoding)
        return
    lines = ((number, line.strip()) for number, line in read_lines(path, encoding))
    if layout == "prose":
        yield from _document(_unwrapped(_check_length(path, lines)))
    elif layout == "lines":
        for _, line in lines:
            if line:
                yield from _document([line])
    else:
        for has_text, block in itertools.groupby(lines, lambda line: bool(line[1])):
            if has_text:
                yield from _document(_check_length(path, block), is_sentence=layout == "sentences")


def under_headings(path: Path, encoding: str, pattern: str | None) -> Iterator[Passage]:
    """Reads a file in which a document begins at each line that matches `pattern`."""
    heading, count = re.compile(pattern or ""), 0

    def document_of(line: tuple[int, str]) -> int:
        nonlocal count
        return (count := count + bool(heading.search(line[1])))

    for _, lines in itertools.groupby(read_lines(path, encoding), document_of):
        yield from passages_of_document("\n".join(_check_length(path, lines)))


def passages_of_record(
    record: dict[str, Any], field: str, where: str, nullable: bool = False
) -> Iterator[Passage]:
    """Splits a record's text field into passages. With `nullable`, null is an empty document."""
    if field not in record:
        raise InputError(
            f"{where}: no field {field!r}. Choose one of {list(record)[:20]} with --text_field."
        )
    if not isinstance(text := "" if nullable and record[field] is None else record[field], str):
        raise InputError(f"{where}: the field {field!r} holds {type(text).__name__}, not text.")
    # Wikiextractor, the one tool that writes "revid", escapes HTML in its JSON too.
    return passages_of_document(unescape(text) if "revid" in record else text)


def passages_of_document(text: str) -> Iterator[Passage]:
    """Splits a document that comes as one string into passages."""
    if "_START_ARTICLE_" in text[:100]:
        text = _WIKI40B_MARKER.sub("\n", text)
    lines = [line.strip() for line in re.split("\r\n|\r|\n", text)]
    wrapped = _is_hard_wrapped(lines[:_SAMPLE_LINES])
    return _document(_unwrapped(lines) if wrapped else filter(None, lines))


def _document(paragraphs: Iterable[str], is_sentence: bool = False) -> Iterator[Passage]:
    yield Passage("", opens_document=True)
    for paragraph in paragraphs:
        for text in _cut(paragraph):
            yield Passage(text, is_sentence=is_sentence)


def _check_length(path: Path, lines: Iterable[tuple[int, str]]) -> Iterator[str]:
    """Yields the lines of one document, and raises if the document is too long."""
    room = limits.MAX_DOCUMENT_CHARS
    for number, line in lines:
        if (room := room - len(line) - 1) < 0:
            raise InputError(
                f"{path}:{number}: this document is over {limits.MAX_DOCUMENT_CHARS:,} characters "
                "long. Mark where documents end, or see --layout: with `lines`, each line is one."
            )
        yield line


def _articles(path: Path, encoding: str) -> Iterator[Passage]:
    lines = ((number, line.strip()) for number, line in read_lines(path, encoding) if line.strip())

    def body(opened_at: int) -> Iterator[tuple[int, str]]:
        for number, line in lines:
            if line == "</doc>":
                return
            if line.startswith("<doc "):
                break
            yield number, unescape(line)
        raise InputError(f"{path}:{opened_at}: this <doc> is never closed. Is the file cut short?")

    for number, line in lines:
        if not line.startswith("<doc "):
            raise InputError(f"{path}:{number}: text outside any <doc>.")
        yield from _document(_check_length(path, body(number)))


def _table(path: Path, encoding: str, text_field: str) -> Table:
    try:
        return read_table(Source(path, encoding), [text_field.lower()])
    except NoHeader as error:
        raise InputError(f"{error} See --text_field, or for plain text --layout.") from None


def _looks_like_json(line: str) -> bool:
    if JSON_START.match(line):  # If the rest is invalid, the JSON reader will say why.
        return True
    try:
        return line.startswith("{") and isinstance(limits.parse_json(line), dict)
    except ValueError:
        return False


def _is_hard_wrapped(lines: list[str]) -> bool:
    """Returns whether the lines end at a margin rather than with their sentences."""
    inner = [line for line, following in itertools.pairwise(lines) if line and following]
    if not inner:
        return False
    margin = sorted(map(len, inner))[len(inner) * 9 // 10]
    if not 30 <= margin <= 200:
        return False
    broken = sum(len(line) > 0.7 * margin and not _ENDS_A_SENTENCE.search(line) for line in inner)
    overhanging = sum(len(line) > 1.2 * margin for line in inner)
    stops_inside = sum(bool(_STOP_INSIDE.search(line)) for line in inner)
    count = len(inner)
    return broken > 0.5 * count and overhanging <= 0.03 * count < stops_inside


def _unwrapped(lines: Iterable[str]) -> Iterator[str]:
    """Joins the lines of each paragraph."""
    for has_text, block in itertools.groupby(lines, bool):
        if not has_text:
            continue
        paragraph = ""
        for line in block:
            paragraph = f"{paragraph} {line}" if paragraph else line
            if len(paragraph) > MAX_PASSAGE_CHARS:
                *whole, paragraph = _cut(paragraph)
                yield from whole
        yield paragraph


def _cut(text: str) -> Iterator[str]:
    """Cuts a long text into passages, at the end of a sentence if possible, or else of a word."""
    start = 0
    while len(text) - start > MAX_PASSAGE_CHARS:
        middle, limit = start + MAX_PASSAGE_CHARS // 2, start + MAX_PASSAGE_CHARS
        ends = (text.rfind(mark, middle, limit) for mark in (". ", "\u3002", " "))
        end = next((end + 1 for end in ends if end >= 0), limit)
        yield text[start:end]
        start = end
    yield text[start:]
