"""Recognising prose whose lines were broken at a margin, and joining them again."""

import itertools
import re
from collections.abc import Sequence

import regex

from bert_jax.tokenization.words import SOUTHEAST_ASIAN, is_unspaced

# Sentence-final punctuation, including that of Devanagari, Arabic, Armenian and Ethiopic.
_STOP = r"[.!?\u2026\u0964\u0965\u061f\u06d4\u0589\u1362]"
# That of Chinese, Japanese, Khmer, Burmese and Tibetan, which needs no space after it.
_UNSPACED_STOP = r"[\u3002\uff01\uff0e\uff1f\uff61\u17d4\u104b\u0f0d]"
_CLOSERS = r"[\"'\u201d\u2019)\]\u300d\u300f\uff09]*"
_ENDS_A_SENTENCE = re.compile(rf"(({_STOP}|{_UNSPACED_STOP}){_CLOSERS}|[:\uff1a\u300d])$")
_STOP_INSIDE = re.compile(rf"{_STOP}{_CLOSERS}\s|{_UNSPACED_STOP}{_CLOSERS}\s?\w")
_SPACE_AS_STOP = regex.compile(rf"[{SOUTHEAST_ASIAN}] +[{SOUTHEAST_ASIAN}]")
_WIDE_RUN = regex.compile(r"[\p{East_Asian_Width=Wide}\p{East_Asian_Width=Fullwidth}]+")


def is_hard_wrapped(lines: Sequence[str]) -> bool:
    """Returns whether the stripped lines end at a margin rather than with their sentences."""
    inner = [line for line, following in itertools.pairwise(lines) if line and following]
    if not inner:
        return False
    count, widths = len(inner), [_width(line) for line in inner]
    margin = sorted(widths)[count * 9 // 10]
    overhanging = sum(width > 1.2 * margin for width in widths)
    if not 30 <= margin <= 200 or overhanging > max(1, 0.03 * count):
        return False
    unended = [
        w for line, w in zip(inner, widths, strict=True) if not _ENDS_A_SENTENCE.search(line)
    ]
    broken = sum(width > 0.7 * margin for width in unended)
    # Short paragraphs without blank lines have few broken lines, so those must be flush.
    flush = sum(abs(width - margin) <= 2 for width in unended)
    if broken <= 0.5 * count and flush < max(3, 0.3 * count):
        return False
    # No line of Thai ends with a stop, so there it takes more full lines to tell.
    stops = [_STOP_INSIDE, _SPACE_AS_STOP] if broken >= max(3, 0.75 * count) else [_STOP_INSIDE]
    return sum(any(stop.search(line) for stop in stops) for line in inner) > 0.03 * count


def between(above: str, below: str) -> str:
    """Returns what the break between two lines stands for: a space, or nothing."""
    if not is_unspaced(above + below):
        return " "
    last, first = above.rstrip()[-1], below.lstrip()[0]
    splits_latin_words = last.isascii() and first.isascii() and not (last + first).isdigit()
    return " " if splits_latin_words or _SPACE_AS_STOP.search(above[-2:] + below[:2]) else ""


def _width(line: str) -> int:
    """Returns the line's width in columns. A Chinese character takes two."""
    return len(line) if line.isascii() else 2 * len(line) - len(_WIDE_RUN.sub("", line))
