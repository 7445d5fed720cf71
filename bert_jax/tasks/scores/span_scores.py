"""Exact match and F1, by the rules of SQuAD's official scorers."""

import collections
import re
import string
from collections.abc import Sequence

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")


def answer_scores(predicted: str, gold: Sequence[str], may_abstain: bool) -> tuple[float, float]:
    """Returns the exact match and F1 against the closest gold answer, from 0 to 1."""
    words, answers = _words(predicted), [_words(answer) for answer in gold]
    if may_abstain:  # 2.0 drops gold answers without a word, and lets no answer match no answer.
        answers = [answer for answer in answers if answer] or [[]]
        if not words:
            return (float(answers == [[]]),) * 2
    return float(words in answers), max(_f1(words, answer) for answer in answers)


def _words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def _f1(predicted: list[str], gold: list[str]) -> float:
    shared = (collections.Counter(predicted) & collections.Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold)) if shared else 0.0
