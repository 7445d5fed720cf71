"""Rows from several corpora, in set shares, as a function of the row's number.

Grain's mixing takes one element at a time. This deals a whole batch at once, and any stretch of
rows has each corpus's share to within a few rows.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Int

from bert_jax.data.batches import Batch, in_row_order
from bert_jax.data.pretraining.row_format import RowShape

_PRECISION = 2**24  # of a share. Whole numbers keep the dealing exact up to row 2**39.


class Rows(Protocol):
    shape: RowShape
    rows_per_epoch: int

    def batch(self, rows: Int[np.ndarray, " b"]) -> Batch: ...


class Mixture:
    def __init__(self, sources: Sequence[Rows], weights: Sequence[float] | None = None) -> None:
        """Without weights, the shares follow the sources' sizes."""
        self.sources, weights = sources, weights or [source.rows_per_epoch for source in sources]
        # Each takes its share of the rows that those before it have left.
        self._shares = [
            round(_PRECISION * weight / sum(weights[index:])) if weight else 0
            for index, weight in enumerate(weights)
        ]

    def batch(self, rows: Int[np.ndarray, " b"]) -> Batch:
        parts, places = [], np.arange(len(rows))
        for source, share in zip(self.sources, self._shares, strict=True):
            taken_before = rows * share // _PRECISION
            if (is_own := (rows + 1) * share // _PRECISION > taken_before).any():
                parts.append((places[is_own], source.batch(taken_before[is_own])))
            places, rows = places[~is_own], (rows - taken_before)[~is_own]
        return in_row_order(parts, self.sources[0].shape.empty_batch(sum(len(p) for p, _ in parts)))

    def epochs(self, rows: int) -> list[float]:
        """Of each source, in the first `rows`."""
        epochs = []
        for source, share in zip(self.sources, self._shares, strict=True):
            epochs.append((taken := rows * share // _PRECISION) / source.rows_per_epoch)
            rows -= taken
        return epochs
