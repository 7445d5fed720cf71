"""Tables that show where a model goes wrong, for a fine-tuning run's report."""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

Tables = dict[str, list[list[str]]]  # by title, each with its header first

_MOST_MISTAKES, _MOST_CLASSES_IN_A_MATRIX, _MOST_CHARS = 20, 20, 300


class Mistake(NamedTuple):
    sureness: float
    where: str
    texts: Sequence[str]
    gold: str
    predicted: str


def by_class(
    names: Sequence[str], gold: Bool[np.ndarray, "n c"], predicted: Bool[np.ndarray, "n c"]
) -> Tables:
    rows = [["class", "precision", "recall", "F1", "right", "missed", "wrongly given"]]
    counts = (gold & predicted).sum(axis=0), gold.sum(axis=0), predicted.sum(axis=0)
    for name, right, wanted, given in zip(names, *counts, strict=True):
        scores = (100 * right / max(n, 1e-9) for n in (given, wanted, (given + wanted) / 2))
        rows.append(
            [name, *(f"{x:.1f}" for x in scores), *map(str, (right, wanted - right, given - right))]
        )
    return {"Scores for each class": rows}


def of_classes(gold: Sequence[str], predicted: Sequence[str]) -> Tables:
    names, pairs = (
        sorted({*gold, *predicted}),
        collections.Counter(zip(gold, predicted, strict=True)),
    )
    tables = by_class(
        names, *(np.array(side)[:, None] == np.array(names) for side in (gold, predicted))
    )
    if len(names) <= _MOST_CLASSES_IN_A_MATRIX:
        rows = [[a, *(str(pairs[a, b]) for b in names)] for a in names]
        return tables | {"Confusion matrix": [["gold, against predicted", *names], *rows]}
    rows = [[a, b, str(count)] for (a, b), count in pairs.most_common() if a != b]
    return tables | {
        "Commonest confusions": [["gold", "predicted", "count"], *rows[:_MOST_MISTAKES]]
    }


def worst(mistakes: Iterable[Mistake], measure: str = "probability") -> Tables:
    rows = [["where", "gold", "predicted", measure, "text"]]
    for sureness, where, texts, *labels in sorted(mistakes, reverse=True)[:_MOST_MISTAKES]:
        rows.append(
            [
                where.rpartition("/")[2],
                *labels,
                f"{sureness:.3f}",
                " ||| ".join(texts)[:_MOST_CHARS],
            ]
        )
    return {"The most confident mistakes": rows}
