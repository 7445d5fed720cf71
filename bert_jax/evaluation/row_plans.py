"""Choosing the rows that inputs are run in, for little padding and few shapes to compile."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from bert_jax.data import packing
from bert_jax.data.inputs import round_up, slots_in_row

_SHORTEST_ROW, _LONGEST_PACKED = 32, 128
_USUAL_ROWS = {"cpu": (64, 128)}  # Elsewhere 128, below which a matrix unit would idle.
_ATTENTION_COST = 1 / 1024  # on a CPU, of each position in the row, relative to the rest
# A CPU compiles a shape in about the time that it runs this many tokens.
_COMPILING_COST = 16_384
_LENGTH_STEP = 16


class Plan(NamedTuple):
    length: int
    table: Int[np.ndarray, "rows e"]  # each row's inputs

    @property
    def cost(self) -> float:
        return _cost(len(self.table), self.length)


def plan_rows(lengths: Int[np.ndarray, " n"], most: int, platform: str) -> list[Plan]:
    """Returns rows for all the inputs. `most` is the longest row that the model takes.

    Long inputs pack badly. On a CPU, many of them run in rows of several lengths instead.
    """
    whole = packed_rows(lengths, most, platform)
    if platform != "cpu" or not (is_long := lengths > _LONGEST_PACKED).any():
        return [whole]
    plans = _by_length(lengths, np.flatnonzero(is_long), most)
    if len(short := np.flatnonzero(~is_long)):
        length, table = packed_rows(lengths[short], most, platform)
        plans.append(Plan(length, np.where(table == packing.EMPTY, table, short[table])))
    return plans if sum(plan.cost for plan in plans) < whole.cost else [whole]


def packed_rows(lengths: Int[np.ndarray, " n"], most: int, platform: str) -> Plan:
    """Returns the cheapest rows whose length is a power of two. Longer rows pack more tightly."""
    usual = _USUAL_ROWS.get(platform, (128,))
    needed = (max(lengths.max(), min(lengths.sum(), length), _SHORTEST_ROW) for length in usual)
    plans = (
        Plan(length, packing.pack(lengths, length, slots_in_row(length)))
        for length in {min(power_of_two(length), most) for length in needed}
    )
    return min(plans, key=lambda plan: plan.cost)


def _by_length(
    lengths: Int[np.ndarray, " n"], chosen: Int[np.ndarray, " m"], most: int
) -> list[Plan]:
    """Gives each chosen input a row, and finds the row lengths with the least cost in all."""
    chosen = chosen[np.argsort(lengths[chosen], kind="stable")]
    padded = np.minimum(round_up(lengths[chosen], _LENGTH_STEP), most)  # type: ignore[arg-type]
    # For each number of the shortest inputs: their least cost, and the ends of their groups.
    best: dict[int, tuple[float, list[int]]] = {0: (0, [0])}
    for end in (*(np.flatnonzero(np.diff(padded)) + 1).tolist(), len(chosen)):
        best[end] = min(
            (cost + _cost(end - start, padded[end - 1]), [*ends, end])
            for start, (cost, ends) in best.items()
        )
    groups = itertools.pairwise(best[len(chosen)][1])
    return [Plan(int(padded[end - 1]), chosen[start:end, None]) for start, end in groups]


def _cost(rows: int, length: int) -> float:
    return _COMPILING_COST + rows * length * (1 + _ATTENTION_COST * length)


def power_of_two(at_least: int) -> int:
    return 1 << (int(at_least) - 1).bit_length()
