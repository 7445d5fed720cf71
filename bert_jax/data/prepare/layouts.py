"""Detecting the layout of a text file, and finding the documents in each layout."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from xml.sax.saxutils import unescape

import sentencex

from bert_jax.data.prepare import wrapping
from bert_jax.data.prepare.names import extension
from bert_jax.errors import InputError
from bert_jax.storage import limits
from bert_jax.storage.files import Path
from bert_jax.storage.text import JSON_START, JSON_SUFFIXES, read_lines

LAYOUTS = {
    "sentences": "a sentence on each line, a blank line between documents",
    "paragraphs": "a paragraph on each line, a blank line between documents",
    "lines": "a document on each line",
    "prose": "one document, a blank line between paragraphs",
    "wikiextractor": "articles between <doc> and </doc>",
    "jsonl": "a JSON object with a document on each line",
    "json": "an array of JSON objects or a table from pandas, with a document in each record",
    "csv": "a table with a header, and a document in each row",
}
WITH_FIELDS = ("jsonl", "json", "csv")

# Longer passages are cut, which bounds the memory and time of splitting and tokenizing one.
MAX_PASSAGE_CHARS = 20_000

_SAMPLE_LINES = 2_000
_SAMPLE_LINE_CHARS = 2_000
_OPENS_A_TABLE = re.compile(r'\{\s*"[^"]*"\s*:\s*[\[{]')  # pandas' JSON, all on one line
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
    if (suffix := extension(path.name)) == ".xlsx":
        return "csv"
    stripped = (line.strip() for _, line in read_lines(path, encoding))
    first = next(filter(None, stripped), None)
    if first is None:
        return None
    if re.match(r"<doc\s.*>$", first):
        return "wikiextractor"
    if suffix in JSON_SUFFIXES or _looks_like_json(first):
        is_table = _OPENS_A_TABLE.match(first) and not any(stripped)
        return "json" if first == "{" or first.startswith("[") or is_table else "jsonl"
    if suffix in (".csv", ".tsv"):
        return "csv"
    head = itertools.islice(itertools.chain([first], stripped), _SAMPLE_LINES)
    lines = [line[:_SAMPLE_LINE_CHARS] for line in head]
    if first in ("[", "{") and JSON_START.match("".join(lines[:3])):
        return "json"
    if wrapping.is_hard_wrapped(lines):
        return "prose"
    filled = [line for line in lines if line]
    several_sentences = sum(len(sentencex.segment("en", line)) > 1 for line in filled) / len(filled)
    blocks = [len(list(block)) for has_text, block in itertools.groupby(lines, bool) if has_text]
    if sum(size > 1 for size in blocks) * 2 < len(blocks):  # Most lines stand alone.
        return "prose" if several_sentences > 0.1 else "sentences"
    return "paragraphs" if several_sentences > 0.3 else "sentences"


def read_passages(path: Path, layout: str, encoding: str) -> Iterator[Passage]:
    """Reads a file in a layout without fields."""
    if layout == "wikiextractor":
        yield from _articles(path, encoding)
        return
    if layout == "prose":
        yield from _document(_unwrapped(_check_length(path, read_lines(path, encoding))))
        return
    lines = ((number, line.strip()) for number, line in read_lines(path, encoding))
    if layout == "lines":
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
    lines = re.split("\r\n|\r|\n", text)
    stripped = [line.strip() for line in lines]
    is_wrapped = wrapping.is_hard_wrapped(stripped[:_SAMPLE_LINES])
    return _document(_unwrapped(lines) if is_wrapped else filter(None, stripped))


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


def _looks_like_json(line: str) -> bool:
    if JSON_START.match(line):  # If the rest is invalid, the JSON reader will say why.
        return True
    try:
        return line.startswith("{") and isinstance(limits.parse_json(line), dict)
    except ValueError:
        return False


def _unwrapped(lines: Iterable[str]) -> Iterator[str]:
    """Joins the lines of each paragraph."""
    for has_text, block in itertools.groupby(lines, lambda line: bool(line.strip())):
        if not has_text:
            continue
        paragraph = ""
        for above, line in itertools.pairwise(itertools.chain([""], block)):
            paragraph += (wrapping.between(above, line) if paragraph else "") + line.strip()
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
