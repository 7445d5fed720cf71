"""Tables that show where a model goes wrong, for a fine-tuning run's report."""

import collections
import heapq
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bert_jax.tasks.scores.label_scores import ClassCounts

Tables = dict[str, list[list[str]]]  # by title, each with its header first

_MOST_MISTAKES, _MOST_CLASSES_IN_A_MATRIX, _MOST_CHARS = 20, 20, 300


class Mistake(NamedTuple):
    size: float  # the wrong label's probability, or the error of a number
    record: Any  # with `where` and `texts`
    gold: str
    predicted: str


def class_score_table(counts: ClassCounts) -> Tables:
    rows = [["class", "precision", "recall", "F1", "right", "missed", "wrongly given"]]
    for name in sorted(counts.classes()):
        wanted, given, right = (counter[name] for counter in counts)
        scores = (100 * right / max(given, 1), 100 * right / max(wanted, 1), counts.f1(name))
        numbers = (right, wanted - right, given - right)
        rows.append([name, *(f"{score:.1f}" for score in scores), *map(str, numbers)])
    return {"Scores for each class": rows}


def class_tables(gold: Sequence[str], predicted: Sequence[str]) -> Tables:
    """Returns each class's scores, and which classes are confused with each other."""
    names = sorted({*gold, *predicted})
    pairs = collections.Counter(zip(gold, predicted, strict=True))
    tables = class_score_table(ClassCounts.of_labels(gold, predicted))
    if len(names) <= _MOST_CLASSES_IN_A_MATRIX:
        rows = [[a, *(str(pairs[a, b]) for b in names)] for a in names]
        return tables | {"Confusion matrix": [["gold, against predicted", *names], *rows]}
    rows = [[a, b, str(count)] for (a, b), count in pairs.most_common() if a != b]
    header = ["gold", "predicted", "count"]
    return tables | {"Commonest confusions": [header, *rows[:_MOST_MISTAKES]]}


def worst_mistakes(mistakes: Iterable[Mistake], measure: str = "probability") -> Tables:
    rows = [["where", "gold", "predicted", measure, "text"]]
    for size, record, *labels in heapq.nlargest(_MOST_MISTAKES, mistakes, key=lambda x: x.size):
        text = " ||| ".join(record.texts)[:_MOST_CHARS]
        rows.append([record.where.rpartition("/")[2], *labels, f"{size:.3f}", text])
    return {"The most confident mistakes": rows}
