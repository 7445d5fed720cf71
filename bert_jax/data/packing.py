"""Fitting several examples into each row."""

import collections

import numpy as np
from jaxtyping import Int

EMPTY = -1


def pack(lengths: Int[np.ndarray, " n"], capacity: int, most: int) -> Int[np.ndarray, "rows most"]:
    """Packs items into rows by best fit, longest first, with at most `most` items in a row.

    Items of one length are placed together, so the time hardly grows with their number. A row
    lists its items' indices and then EMPTY.
    """
    row_of, slot_of, filled = (np.zeros(len(lengths), np.int64) for _ in range(3))
    open_rows: dict[int, list[np.ndarray]] = collections.defaultdict(list)  # by the room left
    rows_used = 0
    order = np.argsort(-lengths, kind="stable")
    for items in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        while len(items):
            length = int(lengths[items[0]])
            room = next((r for r in range(length, capacity + 1) if open_rows.get(r)), None)
            if room is None:
                needed = -(-len(items) // min(most, capacity // length))
                open_rows[capacity].append(np.arange(rows_used, rows_used + needed))
                rows_used += needed
                continue
            rows, unused = np.split(np.concatenate(open_rows.pop(room)), [len(items)])
            placed, items = np.split(items, [len(rows)])
            row_of[placed], slot_of[placed] = rows, filled[rows]
            filled[rows] += 1
            for left, still_open in ((room, unused), (room - length, rows[filled[rows] < most])):
                if len(still_open):
                    open_rows[left].append(still_open)
    table = np.full((rows_used, most), EMPTY)
    table[row_of, slot_of] = np.arange(len(lengths))
    return table[table[:, 0] != EMPTY]


def with_empty_rows(table: Int[np.ndarray, "rows most"], size: int) -> Int[np.ndarray, "size most"]:
    return np.pad(table, ((0, size - len(table)), (0, 0)), constant_values=EMPTY)
