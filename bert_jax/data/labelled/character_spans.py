"""Entities as spans of characters, as doccano, Prodigy, Label Studio and spaCy write them."""

from typing import Any, NamedTuple

from bert_jax.data.labelled.rows import Row, label_text
from bert_jax.errors import InputError
from bert_jax.tokenization.words import word_spans

_STARTS = ("start", "start_offset", "start_char", "begin")
_ENDS = ("end", "end_offset", "end_char")
_TYPES = ("label", "labels", "type", "tag", "entity_group", "entity")


class Span(NamedTuple):
    start: int
    end: int
    type: str


def listed_spans(cell: Any) -> list[Any] | None:
    """Returns the items of a cell that holds spans, or None if it holds something else."""
    value = cell.get("entities") if isinstance(cell, dict) else cell
    return value if isinstance(value, list) and all(map(_is_span, value)) else None


def words_and_tags(
    row: Row, text_column: str, span_column: str | None, token_column: str | None
) -> tuple[tuple[str, ...], tuple[str, ...] | None]:
    """Splits a row's text into words, and gives them IOB2 tags if there is a column of spans."""
    text = row.text(text_column)
    places = _token_places(row, token_column, text) or word_spans(text)
    words = tuple(text[start:end] for start, end in places)
    if span_column is None:
        return words, None
    if (items := listed_spans(cell := row.values.get(span_column) or [])) is None:
        raise InputError(
            f'{row.where}: {span_column} should hold spans like [4, 7, "BIRD"], not {cell!r:.80}.'
        )
    firsts, lasts = ({place[side]: n for n, place in enumerate(places)} for side in (0, 1))
    tags, previous = ["O"] * len(words), Span(0, 0, "")
    for span in sorted({_span(item, text, row.where) for item in items}):
        quoted = f"{span.type} {text[span.start : span.end]!r:.60} ({span.start} to {span.end})"
        if span.start not in firsts or span.end not in lasts:
            raise InputError(
                f"{row.where}: the span {quoted} begins or ends inside a word, and a word has one "
                "tag. Offsets count characters from 0, and the end is not part of the span. "
                "To split the words yourself, give a list of tokens and a list of tags."
            )
        if span.start < previous.end:
            raise InputError(
                f"{row.where}: the span {quoted} overlaps another. A word has one tag."
            )
        first, last = firsts[span.start], lasts[span.end]
        tags[first : last + 1] = [f"B-{span.type}", *[f"I-{span.type}"] * (last - first)]
        previous = span
    return words, tuple(tags)


def _is_span(item: Any) -> bool:
    if isinstance(item, dict):
        return all(item.keys() & names for names in (_STARTS, _ENDS, _TYPES))
    return isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[0], int)


def _span(item: Any, text: str, where: str) -> Span:
    """Returns a checked span, without the spaces at its ends."""
    fields = item if isinstance(item, dict) else {}
    if fields:
        item = [next(fields[n] for n in names if n in fields) for names in (_STARTS, _ENDS, _TYPES)]
    start, end, kind = item
    if isinstance(kind, list) and len(kind) == 1:
        [kind] = kind
    is_inside = type(start) is type(end) is int and 0 <= start < end <= len(text)
    if not is_inside or isinstance(kind, list | dict) or not (name := label_text(kind)):
        raise InputError(
            f"{where}: {item!r:.80} is not a start, an end and one label in a text of "
            f"{len(text):,} characters."
        )
    covered, stated = text[start:end], fields.get("text")
    if isinstance(stated, str) and stated.replace("\\n", " ").split() != covered.split():
        raise InputError(
            f"{where}: the span from {start} to {end} is {covered!r:.60}, not {stated!r:.60}. "
            "Offsets must count characters, not bytes or UTF-16 units."
        )
    if covered.isspace():
        raise InputError(f"{where}: the span from {start} to {end} holds no word.")
    if fields.get("answer", "accept") != "accept":
        raise InputError(f"{where}: the span {covered!r:.60} has the answer {fields['answer']!r}.")
    return Span(end - len(covered.lstrip()), start + len(covered.rstrip()), name)


def _token_places(row: Row, column: str | None, text: str) -> list[tuple[int, int]]:
    """Returns the places of Prodigy's own tokens, at whose ends its spans lie."""
    places = [
        (token.get("start"), token.get("end")) for token in row.values.get(column or "") or []
    ]
    if not all(type(start) is type(end) is int for start, end in places):
        raise InputError(f"{row.where}: each of its {column} needs a start and an end.")
    return [(start, end) for start, end in places if text[start:end].strip()]
