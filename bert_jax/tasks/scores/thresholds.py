"""Tuning a decision threshold on dev data, without scoring any row by a threshold tuned on it."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int

_FOLDS = 5
_LOGITS_AT_ONCE = 2**22


def cross_fitted(
    tune: Callable[[Int[np.ndarray, " rows"]], float], groups: Sequence[Sequence[int]]
) -> Float[np.ndarray, " n"]:
    """Returns a threshold for each row, which `tune` chose on the rows of the other folds.

    The rows of a group share a fold. With only one group there are no other rows, and it is 0.
    """
    folds = np.zeros(sum(map(len, groups)), int)
    for number, rows in enumerate(groups):
        folds[rows] = number % _FOLDS
    if len(groups) == 1:
        return np.zeros(len(folds))
    return np.array([tune(np.flatnonzero(folds != fold)) for fold in np.unique(folds)])[folds]


def best_for_micro_f1(
    logits: Sequence[Float[np.ndarray, " labels"]], gold: Sequence[Sequence[int]]
) -> float:
    """Returns the threshold on all labels' logits that gives the highest micro F1.

    `gold` has the numbers of each row's labels. The best threshold lies just below the logit of a
    gold label, so only those are tried, and the logits are never copied all at once.
    """
    positives = np.concatenate([row[list(own)] for row, own in zip(logits, gold, strict=True)])
    if not len(positives):
        return 0.0
    candidates = np.unique(positives)[::-1]
    right = len(positives) - np.searchsorted(np.sort(positives), candidates)
    predicted, next_lower = np.zeros(len(candidates)), np.full(len(candidates), -np.inf)
    step = max(1, _LOGITS_AT_ONCE // len(logits[0]))
    for first in range(0, len(logits), step):
        ranked = np.sort(np.concatenate(logits[first : first + step]))
        below = np.searchsorted(ranked, candidates)
        predicted += len(ranked) - below
        next_lower = np.maximum(next_lower, np.where(below, ranked[below - 1], -np.inf))
    best = (right / (len(positives) + predicted)).argmax()
    lower = next_lower[best] if np.isfinite(next_lower[best]) else candidates[best] - 2
    return (float(candidates[best]) + float(lower)) / 2


def best_for_null_odds(
    null_odds: Float[np.ndarray, " n"], gain: Float[np.ndarray, " n"]
) -> tuple[float, float]:
    """Returns the threshold under which answering gains most over abstaining, and that gain."""
    distinct, group = np.unique(null_odds, return_inverse=True)
    gains = np.cumsum(np.append(0, np.bincount(group, gain)))
    edges = np.concatenate([[distinct[0] - 2], distinct, [distinct[-1] + 2]])
    best = gains.argmax()
    # Halfway between two questions, so that rounding on another device moves neither across.
    return float(edges[best : best + 2].mean()), float(gains[best])
