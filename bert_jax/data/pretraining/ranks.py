"""Ranking the rows of a batch, for objectives that treat some rows differently from others."""

import itertools
import math

import numpy as np
from jaxtyping import Int

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def spread_ranks(size: int, step: int) -> Int[np.ndarray, " size"]:
    """Gives each row of a batch a different number below `size`.

    A row's place would not do, because neighbouring rows come from the same few shards. Here any
    run of neighbours has ranks from the whole range, and so has any micro-batch.
    """
    stride = next(n for n in itertools.count(round(size / _GOLDEN_RATIO)) if math.gcd(n, size) == 1)
    return (np.arange(size) * stride + step) % size
