"""A batch: arrays by name, each with the rows as its first axis."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Int

Batch = dict[str, np.ndarray]
DeviceBatch = dict[str, Array]


class GlobalBatch(NamedTuple):
    """A batch before it is built. Each host takes only the rows that its devices hold."""

    size: int
    take: Callable[[Int[np.ndarray, " b"]], Batch]


def in_row_order(parts: Sequence[tuple[Int[np.ndarray, " n"], Batch]], empty: Batch) -> Batch:
    """Fills `empty` from smaller batches. Each comes with the row numbers that it fills."""
    for places, part in parts:
        for name, array in part.items():
            empty[name][places] = array
    return empty
