"""Rows from several corpora, in fixed proportions, as a function of the row's number.

Grain's mixing takes one element at a time. This assigns a whole batch at once, and any range of
rows has each corpus's proportion to within a few rows.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from bert_jax.data.batches import Batch, in_row_order
from bert_jax.data.pretraining.source import Rows

_PRECISION = 2**24  # Shares are integers out of this, which keeps them exact up to row 2**39.


class Mixture:
    def __init__(self, sources: Sequence[Rows], weights: Sequence[float] | None = None) -> None:
        """Without weights, each source is weighted by its size."""
        self.sources, weights = sources, weights or [source.rows_per_epoch for source in sources]
        # Each source takes its share of the rows that the earlier sources have left.
        self._shares = [
            round(_PRECISION * weight / sum(weights[index:])) if weight else 0
            for index, weight in enumerate(weights)
        ]
        self._offsets = [0] * len(sources)

    def resume_at(self, row: int, taken: Sequence[int]) -> None:
        """Makes each source continue after its first `taken` rows, from the mixture's `row` on."""
        current = self.taken(row)
        self._offsets = [
            x + new - old for x, new, old in zip(self._offsets, taken, current, strict=True)
        ]

    def batch(self, rows: Int[np.ndarray, " b"]) -> Batch:
        parts, places = [], np.arange(len(rows))
        for source, share, offset in zip(self.sources, self._shares, self._offsets, strict=True):
            taken_before = rows * share // _PRECISION
            if (is_taken := (rows + 1) * share // _PRECISION > taken_before).any():
                parts.append((places[is_taken], source.batch(offset + taken_before[is_taken])))
            places, rows = places[~is_taken], (rows - taken_before)[~is_taken]
        return in_row_order(parts, self.sources[0].shape.empty_batch(sum(len(p) for p, _ in parts)))

    def taken(self, rows: int) -> list[int]:
        """Returns how many of the first `rows` come from each source."""
        counts = []
        for share, offset in zip(self._shares, self._offsets, strict=True):
            counts.append(offset + (count := rows * share // _PRECISION))
            rows -= count
        return counts

    def epochs(self, rows: int) -> list[float]:
        """Returns how many epochs of each source the first `rows` contain."""
        return [n / s.rows_per_epoch for n, s in zip(self.taken(rows), self.sources, strict=True)]
