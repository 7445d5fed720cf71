"""Noticing labels that are not what they would be taken for."""

import collections
import logging
import math
from collections.abc import Sequence

from ml_collections import ConfigDict

from bert_jax.config.behavior import OLDEST
from bert_jax.data.labelled.label_sets import like_a_set
from bert_jax.data.labelled.tables import as_number
from bert_jax.errors import InputError

log = logging.getLogger(__name__)

_MOST_FRACTIONAL_CLASSES = 10
_NO_GOLD_LABEL = ("-1", "-100", "-", "?", "n/a", "na", "nan", "null")


def check_are_classes(labels: Sequence[str], places: Sequence[str], config: ConfigDict) -> None:
    counts, where = collections.Counter(labels), dict(zip(labels[::-1], places[::-1], strict=True))
    is_stated = config.data.multi_label is False
    numbers = [*map(as_number, counts)]
    if all(map(math.isfinite, numbers)) and not all(number.is_integer() for number in numbers):
        message = (
            f"The labels from {places[0]} on are {len(counts):,} different numbers, such as "
            f"{max(counts, key=len)}. To predict a number, set data.regression=True."
        )
        if len(counts) > _MOST_FRACTIONAL_CLASSES:
            raise InputError(message)
        if any("," in label for label in counts) and not is_stated:
            raise InputError(f"{message} If they are lists, set data.multi_label=True.")
        log.warning(message)
    elif not is_stated and (label := like_a_set(counts)):
        raise InputError(
            f"{where[label]}: {label!r} looks like several labels. If so, set "
            "data.multi_label=True. If it is one class, set data.multi_label=False."
        )
    for label, count in counts.items():
        # -1 is often a class beside 1, or beside 0 and 1, but then it is not rare.
        is_odd = count * len(counts) * 3 < len(labels) or len(counts) > 3
        if label.lower() in _NO_GOLD_LABEL and is_odd and not is_stated:
            _refuse(
                f"{where[label]} and {count - 1:,} more have the label {label}. If it means that "
                f"there is none, set data.ignore_labels={label} to leave them out. If it is a "
                "class, set data.multi_label=False, which takes every label as it is written.",
                config,
            )


def check_last_is_no_total(labels: Sequence[object], last_place: str, config: ConfigDict) -> None:
    """A spreadsheet often ends with the sum of its numbers, perhaps rounded."""
    *others, last = [label for label in labels if isinstance(label, float)] or [0.0]
    is_sum = math.isclose(last, sum(others), rel_tol=1e-3) and last not in others
    if is_sum and len(others) > 1:
        _refuse(
            f"{last_place}: {last:g} is the sum of the labels above it. If the row is a total, "
            "delete it. If it is an example, move it up.",
            config,
        )


def _refuse(message: str, config: ConfigDict) -> None:
    """A stored run that began on such data only gets a warning, so that it can resume."""
    if config.data.order_version != OLDEST:
        raise InputError(message)
    log.warning(message)
