"""Scores of predicted labels and numbers, on a scale of 100."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from bert_jax.tasks.scores import Scores

log = logging.getLogger(__name__)


def class_scores(
    gold: Sequence[Any], predicted: Sequence[Any], names: Sequence[str], positive: Any = None
) -> Scores:
    """The scores in `names`. `f1` is that of the `positive` class."""
    from sklearn import metrics  # Slow to import, and pre-training does without.

    warn_if_collapsed(gold, predicted)
    functions = {
        "accuracy": metrics.accuracy_score,
        "matthews": metrics.matthews_corrcoef,
        "f1": lambda *both: metrics.f1_score(*both, labels=[positive], average="macro"),
        "macro_f1": lambda *both: metrics.f1_score(*both, average="macro"),
    }
    with warnings.catch_warnings(action="ignore"):  # of a score that is 0 for want of a class
        return {name: 100 * float(functions[name](gold, predicted)) for name in names}


def multi_label_scores(gold: Bool[np.ndarray, "n c"], predicted: Bool[np.ndarray, "n c"]) -> Scores:
    """`accuracy` is the share of examples whose every label is right."""
    right, sizes = 2 * (gold & predicted).sum(axis=0), gold.sum(axis=0) + predicted.sum(axis=0)
    return {
        "micro_f1": 100 * float(right.sum() / max(1, sizes.sum())),
        "macro_f1": 100 * float((right / sizes).mean()) if len(sizes) else 0.0,
        "accuracy": 100 * float((gold == predicted).all(axis=1).mean()),
    }


def best_threshold(gold: Bool[np.ndarray, "n c"], probabilities: Float[np.ndarray, "n c"]) -> float:
    """The one for all labels that gives the highest micro F1, midway between two probabilities."""
    order = np.argsort(-probabilities, axis=None)
    ranked, right = np.append(probabilities.ravel()[order], 0), np.cumsum(gold.ravel()[order])
    f1 = np.where(ranked[:-1] > ranked[1:], right / (gold.sum() + np.arange(1, len(order) + 1)), -1)
    best = int(f1.argmax())
    return float(np.clip(ranked[best : best + 2].mean(), 1e-12, 1 - 1e-12))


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
