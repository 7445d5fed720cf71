"""Checks that the labels of a table's records, each with `where` and `label`, are sound."""

import collections
import logging
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from ml_collections import ConfigDict

from bert_jax.config.behavior import OLDEST
from bert_jax.data.labelled.label_sets import find_set_like
from bert_jax.data.labelled.rows import as_number
from bert_jax.errors import InputError

log = logging.getLogger(__name__)

_MOST_FRACTIONAL_CLASSES = 10
_NO_GOLD_LABEL = ("-1", "-100", "-", "?", "n/a", "na", "nan", "null", "#n/a")


def check_spellings(placed: Iterable[tuple[str, str]]) -> None:
    """Refuses two spellings of one label, given the place and the text of each."""
    first: dict[str, tuple[str, str]] = {}
    for where, label in placed:
        plain = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
        if (other := first.setdefault(plain, (where, label)))[1] != label:
            raise InputError(
                f"{where} has the label {label!r}, and {other[0]} {other[1]!r}. Spell them alike."
            )


def distinct_labels(records: Sequence[Any]) -> tuple[str, ...]:
    """Returns the labels in sorted order, and refuses two spellings of one label."""
    check_spellings((record.where, record.label) for record in records)
    labels = sorted({record.label for record in records})
    if len(labels) < 2:
        raise InputError(f"{records[0].where} and all after it have the label {labels[0]!r}.")
    if all(math.isfinite(as_number(label)) for label in labels):
        labels.sort(key=as_number)
    return tuple(labels)


def check_are_known(records: Sequence[Any], labels: Sequence[str]) -> None:
    known = set(labels)
    for record in records:
        if isinstance(record.label, str) and record.label not in known:
            raise InputError(
                f"{record.where}: the label {record.label!r} is not one of the model's: "
                f"{', '.join(labels[:20])}."
            )


def check_are_classes(records: Sequence[Any], config: ConfigDict) -> None:
    """Refuses labels that look like numbers to predict, sets of labels, or marks for no label."""
    counts = collections.Counter(record.label for record in records)
    where = {record.label: record.where for record in reversed(records)}
    is_stated = config.data.multi_label is False
    numbers = [*map(as_number, counts)]
    if all(map(math.isfinite, numbers)) and not all(number.is_integer() for number in numbers):
        message = (
            f"The labels from {records[0].where} on are {len(counts):,} different numbers, such as "
            f"{max(counts, key=len)}. To predict a number, set data.regression=True."
        )
        if len(counts) > _MOST_FRACTIONAL_CLASSES:
            raise InputError(message)
        if any("," in label for label in counts) and not is_stated:
            raise InputError(f"{message} If they are lists, set data.multi_label=True.")
        log.warning(message)
    elif not is_stated and (label := find_set_like(counts)):
        _refuse(
            f"{where[label]}: {label!r} looks like several labels. If so, set "
            "data.multi_label=True. If it is one class, set data.multi_label=False.",
            config,
        )
    for label, count in counts.items():
        # -1 is often a class beside 1, or beside 0 and 1, but then it is not rare.
        is_odd = count * len(counts) * 3 < len(records) or len(counts) > 3
        if label.lower() in _NO_GOLD_LABEL and is_odd and not is_stated:
            _refuse(
                f"{where[label]} and {count - 1:,} more have the label {label}. If it means that "
                f"there is none, set data.ignore_labels={label} to leave them out. If it is a "
                "class, set data.multi_label=False, which takes every label as it is written.",
                config,
            )


def check_last_is_no_total(records: Sequence[Any], config: ConfigDict) -> None:
    """Refuses a last row that holds the sum of the numbers above it, as spreadsheets often do."""
    *others, last = [r.label for r in records if isinstance(r.label, float)] or [0.0]
    is_sum = math.isclose(last, sum(others), rel_tol=1e-3) and last not in others
    if is_sum and len(others) > 1:
        _refuse(
            f"{records[-1].where}: {last:g} is the sum of the labels above it. If the row is a "
            "total, delete it. If it is an example, move it up.",
            config,
        )


def _refuse(message: str, config: ConfigDict) -> None:
    """Raises the message. For a stored run that began on such data it only logs it."""
    if config.behavior_version != OLDEST:
        raise InputError(message)
    log.warning(message)
