"""The words of raw text, in scripts with and without spaces."""

import regex

# Thai, Lao, Khmer, Burmese and their kin. A space in these ends a sentence or a clause.
SOUTHEAST_ASIAN = r"\p{Line_Break=Complex_Context}"
# For use in a character class: the letters of the scripts that put no spaces between words.
UNSPACED = rf"\p{{Han}}\p{{Hiragana}}\p{{Word_Break=Katakana}}\p{{Tibetan}}{SOUTHEAST_ASIAN}"

# Combining marks, joiners and soft hyphens belong to the character before them.
_MARKS = r"\p{Word_Break=Extend}\p{Word_Break=Format}\p{Word_Break=ZWJ}"
_OWN_RUNS = rf"\p{{Han}}\p{{Hiragana}}\p{{Word_Break=Katakana}}{SOUTHEAST_ASIAN}"
_LETTER = rf"[[\p{{L}}\p{{N}}_]--[{_OWN_RUNS}]]"
_WORD = regex.compile(
    rf"""
      {_LETTER} [{_LETTER}{_MARKS}]*
    | \p{{Hiragana}} [\p{{Hiragana}}\u30fc{_MARKS}]*
    | \p{{Word_Break=Katakana}} [\p{{Word_Break=Katakana}}{_MARKS}]*
    | {SOUTHEAST_ASIAN} [{SOUTHEAST_ASIAN}{_MARKS}]*
    | (?=\S) \X
    """,
    regex.VERBOSE | regex.VERSION1,
)
_UNSPACED_RUN = regex.compile(rf"[{UNSPACED}]+")


def word_spans(text: str) -> list[tuple[int, int]]:
    """Returns the start and the end of each word, in characters.

    A word is a run of letters and digits, a Chinese character, or any other sign, each with its
    marks. Hiragana, katakana and scripts such as Thai form runs of their own.
    """
    return [match.span() for match in _WORD.finditer(text)]


def is_unspaced(text: str) -> bool:
    """Returns whether the characters of scripts without spaces outnumber the other words."""
    if text.isascii():
        return False
    rest = _UNSPACED_RUN.sub("", text)
    return len(text) - len(rest) > len(rest.split())
