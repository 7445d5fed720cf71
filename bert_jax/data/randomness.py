"""Stateless random numbers: each is a hash of the seed and of labels such as the step and row.

Any row of any step can therefore be made alone, on any host, and under any version of NumPy.
Changing a constant here changes the data order of every stored run.
"""

import dataclasses
import zlib
from typing import Self

import numpy as np
from jaxtyping import Float, Int, UInt64
from numpy.typing import ArrayLike

_FEISTEL_ROUNDS = 6


def mix(values: ArrayLike) -> UInt64[np.ndarray, "..."]:
    """The SplitMix64 finaliser."""
    with np.errstate(over="ignore"):
        x = np.asarray(values).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
        return x ^ (x >> 31)


@dataclasses.dataclass(frozen=True)
class Keys:
    """An array of random keys, like JAX's. Use each for one draw, and derive more with `fold`."""

    bits: UInt64[np.ndarray, "..."]

    @classmethod
    def from_seed(cls, seed: int) -> Self:
        return cls(mix(seed))

    def __getitem__(self, index: ArrayLike) -> "Keys":
        return Keys(self.bits[index])  # type: ignore[index]

    def fold(self, *labels: str | ArrayLike) -> "Keys":
        """Derives new keys from labels, like `jax.random.fold_in`. Arrays of numbers broadcast."""
        bits = self.bits
        for label in labels:
            number = zlib.crc32(label.encode()) if isinstance(label, str) else label
            bits = mix(bits ^ np.asarray(number).astype(np.uint64))
        return Keys(bits)

    def spread(self, count: int) -> "Keys":
        """Splits each key into `count` keys, along a new last axis."""
        return Keys(self.bits[..., None]).fold(np.arange(count))

    def uniform(self) -> Float[np.ndarray, "..."]:
        return (self.bits >> 11) * 2.0**-53

    def below(self, limit: ArrayLike) -> Int[np.ndarray, "..."]:
        return (self.bits % np.asarray(limit).astype(np.uint64)).astype(np.int64)

    def permute(self, index: Int[np.ndarray, " n"], size: int) -> Int[np.ndarray, " n"]:
        """Returns each index's place in its key's shuffle of range(size), by a Feistel network.

        Grain's `index_shuffle` takes one index at a time, and repeats one at a size of 2**16 + 1.
        """
        half = max(1, ((size - 1).bit_length() + 1) // 2)
        low_bits = np.uint64(2**half - 1)
        keys = np.broadcast_to(self.spread(_FEISTEL_ROUNDS).bits, (len(index), _FEISTEL_ROUNDS))
        result = index.astype(np.uint64)
        pending = np.arange(len(index))
        while len(pending):  # The network permutes a power of 4, so repeat until in range.
            left: np.ndarray = result[pending] >> half
            right: np.ndarray = result[pending] & low_bits
            for round_keys in keys[pending].T:
                left, right = right, left ^ (mix(right ^ round_keys) & low_bits)
            result[pending] = left << half | right
            pending = pending[result[pending] >= size]
        return result.astype(np.int64)
