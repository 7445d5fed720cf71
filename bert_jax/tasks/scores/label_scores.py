"""Scores of predicted labels and numbers, on a scale of 100."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bert_jax.tasks.scores import Scores

log = logging.getLogger(__name__)


class ClassCounts(NamedTuple):
    """How often each class is in the gold labels, is predicted, and is rightly predicted."""

    gold: Counter[Any]
    predicted: Counter[Any]
    right: Counter[Any]

    @classmethod
    def of_sets(cls, gold: Iterable[Collection[Any]], predicted: Iterable[Collection[Any]]) -> Self:
        counts = cls(Counter(), Counter(), Counter())
        for wanted, given in zip(gold, predicted, strict=True):
            counts.gold.update(wanted)
            counts.predicted.update(given)
            counts.right.update(set(wanted).intersection(given))
        return counts

    @classmethod
    def of_labels(cls, gold: Sequence[Any], predicted: Sequence[Any]) -> Self:
        right = (wanted for wanted, given in zip(gold, predicted, strict=True) if wanted == given)
        return cls(Counter(gold), Counter(predicted), Counter(right))

    def classes(self) -> list[Any]:
        """Returns the classes that occur or are predicted."""
        return list(self.gold + self.predicted)

    def f1(self, name: Any) -> float:
        return 200 * self.right[name] / max(1, self.gold[name] + self.predicted[name])

    def macro_f1(self) -> float:
        return float(np.mean([self.f1(name) for name in self.classes()] or 0))

    def micro_f1(self) -> float:
        return 200 * self.right.total() / max(1, self.gold.total() + self.predicted.total())

    def matthews(self) -> float:
        """Returns Matthews' correlation for any number of classes, or 0 if a side is constant."""
        total = self.gold.total()
        by_chance = sum(count * self.predicted[name] for name, count in self.gold.items())
        spreads = (total**2 - sum(n**2 for n in x.values()) for x in (self.gold, self.predicted))
        return 100 * (total * self.right.total() - by_chance) / (math.sqrt(math.prod(spreads)) or 1)


def class_scores(
    gold: Sequence[Any], predicted: Sequence[Any], names: Sequence[str], positive: Any = None
) -> Scores:
    """Returns the scores in `names`. `f1` is that of the `positive` class."""
    warn_if_collapsed(gold, predicted)
    counts = ClassCounts.of_labels(gold, predicted)
    scores = {
        "accuracy": 100 * (counts.right.total() / len(gold)),
        "matthews": counts.matthews(),
        "f1": counts.f1(positive),
        "macro_f1": counts.macro_f1(),
    }
    return {name: scores[name] for name in names}


def multi_label_scores(
    gold: Sequence[Collection[str]], predicted: Sequence[Collection[str]]
) -> Scores:
    """`accuracy` is the share of examples whose every label is right."""
    counts = ClassCounts.of_sets(gold, predicted)
    exact = [len(a) == len(b) and set(a) == set(b) for a, b in zip(gold, predicted, strict=True)]
    return {
        "micro_f1": counts.micro_f1(),
        "macro_f1": counts.macro_f1(),
        "accuracy": 100 * float(np.mean(exact)),
    }


def regression_scores(gold: Sequence[float], predicted: Sequence[float]) -> Scores:
    from scipy import stats

    warn_if_collapsed(gold, predicted)
    if np.ptp(gold) == 0 or np.ptp(predicted) == 0:
        return {"spearman": 0.0, "pearson": 0.0}
    return {
        "spearman": 100 * float(stats.spearmanr(gold, predicted).statistic),
        "pearson": 100 * float(stats.pearsonr(gold, predicted).statistic),
    }


def warn_if_collapsed(gold: Sequence[Any], predicted: Sequence[Any]) -> None:
    if len(set(predicted)) == 1 < len(set(gold)):
        log.warning(
            "Every prediction is %r: the model has collapsed to one class, and any correlation "
            "counts as 0. If training ends so, try another seed or learning rate, or more steps.",
            predicted[0],
        )
