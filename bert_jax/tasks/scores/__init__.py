"""Scores of predictions against gold labels, on a scale of 100."""

import numpy as np

Scores = dict[str, float | None]  # None for a score that could not be measured


def plain_scores(scores: Scores) -> Scores:
    """Returns the scores as Python numbers for JSON, since a user's task may return NumPy's."""
    return {name: np.asarray(score).item() for name, score in scores.items()}
