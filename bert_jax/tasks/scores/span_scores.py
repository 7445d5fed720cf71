"""Exact match and F1, by the rules of SQuAD's official scorers.

Answers are compared by character if their passage is in a script without spaces. The passage
decides, because a few answers of the English SQuAD quote Chinese.
"""

import collections
import re
import string
from collections.abc import Sequence

import regex

from bert_jax.tokenization.words import UNSPACED, is_unspaced

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")
_CHARACTER_OR_WORD = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def answer_scores(
    predicted: str, gold: Sequence[str], passage: str, may_abstain: bool
) -> tuple[float, float]:
    """Returns the exact match and F1 against the closest gold answer, from 0 to 1."""
    split = _characters if is_unspaced(passage) else _words
    words, answers = split(predicted), [split(answer) for answer in gold]
    if may_abstain:  # 2.0 drops gold answers without a word, and lets no answer match no answer.
        answers = [answer for answer in answers if answer] or [[]]
        if not words:
            return (float(answers == [[]]),) * 2
    return float(words in answers), max(_f1(words, answer) for answer in answers)


def _words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def _characters(text: str) -> list[str]:
    """Drops the punctuation of any script. A number or a Latin word stays one item."""
    return _CHARACTER_OR_WORD.findall(regex.sub(r"\p{P}", "", text.lower().translate(_PUNCTUATION)))


def _f1(predicted: list[str], gold: list[str]) -> float:
    shared = (collections.Counter(predicted) & collections.Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold)) if shared else 0.0
