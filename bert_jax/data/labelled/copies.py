"""Finding records that share text, and keeping them on one side of a dev split."""

import collections
import math
import unicodedata
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from bert_jax.data.randomness import Keys

Groups = list[list[int]]  # of the records' indices


def text_key(*texts: str) -> int:
    """Returns a hash of the texts that ignores case and spacing. It differs between processes."""
    return hash(tuple("".join(unicodedata.normalize("NFKC", t).casefold().split()) for t in texts))


def group_copies(keys: Sequence[Iterable[Hashable]]) -> Groups:
    """Groups the records that share a key, directly or through others, in the records' order."""
    parents = list(range(len(keys)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_with: dict[Hashable, int] = {}
    for index, own in enumerate(keys):
        for key in own:
            parents[root(index)] = root(first_with.setdefault(key, index))
    groups = collections.defaultdict(list)
    for index in range(len(keys)):
        groups[root(index)].append(index)
    return list(groups.values())


def choose_dev(groups: Groups, strata: Sequence[Hashable], fraction: float, seed: int) -> set[int]:
    """Returns the records of that fraction of each stratum's groups.

    A group is in the stratum of its first record. Each stratum keeps a group for training, and so
    does any group that is larger than the whole dev set should be.
    """
    groups = [group for group in groups if len(group) <= max(1, fraction * len(strata))]
    fraction *= len(strata) / max(1, sum(map(len, groups)))
    by_stratum = collections.defaultdict(list)
    for number in np.argsort(Keys.from_seed(seed).spread(len(groups)).bits).tolist():
        by_stratum[strata[groups[number][0]]].append(groups[number])
    chosen: Groups = []
    seen = 0
    for own in by_stratum.values():  # What rounding takes from one stratum goes to the next.
        seen += len(own)
        wanted = round(fraction * seen) - len(chosen)
        chosen += own[: max(0, min(wanted, math.ceil(fraction * len(own)), len(own) - 1))]
    return {index for group in chosen for index in group}
