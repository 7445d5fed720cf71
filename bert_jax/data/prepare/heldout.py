"""Choosing the documents to hold out: whole ones, from every input in proportion to its tokens."""

import numpy as np
from jaxtyping import Int, UInt64

MAX_HELDOUT_DOCUMENTS = 5_000
MAX_HELDOUT_TOKENS = 2**23
_MIN_SHARE_OF_LONG = 0.1


def capped(fraction: float, documents: int, tokens: int) -> float:
    return min(fraction, MAX_HELDOUT_DOCUMENTS / documents, MAX_HELDOUT_TOKENS / tokens)


def choose_heldout(
    hashes: UInt64[np.ndarray, " d"],
    tokens: Int[np.ndarray, " d"],
    inputs: Int[np.ndarray, " d"],
    wanted: dict[int, float],
) -> Int[np.ndarray, " held"]:
    """Returns the indices of distinct documents with about `wanted[i]` tokens from input i."""
    _, distinct = np.unique(hashes, return_index=True)  # Sorting by hash shuffles them.
    is_alone = np.bincount(inputs)[inputs] == 1  # Inputs of one document count as one input.
    groups = np.where(is_alone, -1, inputs)
    chosen = []
    for group in np.unique(groups[distinct]):
        members = distinct[groups[distinct] == group]
        target = sum(wanted[number] for number in np.unique(inputs[members]))
        chosen += _from_one_input(members, tokens, target)
    # NSP needs two documents in each split. If there are too few, training comes first.
    shortest = distinct[np.argsort(tokens[distinct], kind="stable")]
    chosen += shortest[~np.isin(shortest, chosen)][: max(0, 2 - len(chosen))].tolist()
    return np.array(chosen[: max(0, len(distinct) - 2)], np.int64)


def _from_one_input(
    shuffled: Int[np.ndarray, " n"], tokens: Int[np.ndarray, " d"], target: float
) -> list[int]:
    """Picks about `target` tokens: short documents at random, and of long ones the shortest."""
    is_long, total = tokens[shuffled] > target / 2, tokens[shuffled].sum()
    long = shuffled[is_long][np.argsort(tokens[shuffled[is_long]], kind="stable")]
    needs_long = len(long) > 1 and tokens[long].sum() >= _MIN_SHARE_OF_LONG * total
    chosen = []
    for kind, min_count in ((shuffled[~is_long], 0), (long, int(needs_long))):
        sizes = tokens[kind]
        count = np.searchsorted(np.cumsum(sizes) - sizes / 2, target * sizes.sum() / total)
        chosen += kind[: max(count, min_count)].tolist()
    return chosen
