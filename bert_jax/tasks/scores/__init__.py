"""Scores of predictions against gold labels, on a scale of 100."""

Scores = dict[str, float | None]  # None for a score that could not be measured
