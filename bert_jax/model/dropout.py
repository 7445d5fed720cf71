"""Dropout whose bits are a hash of (the row's key, the module's name, the index in the row).

The hash fuses into its neighbours, where a generator's bits pass through memory. And a row's
mask depends on its key alone, so it is the same under any sharding or accumulation.
"""

import math
import zlib

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

RowKeys = UInt32[Array, "b 2"]


def row_keys(key: PRNGKeyArray, rows: Int[Array, " b"]) -> RowKeys:
    """The dropout keys of these rows of a global batch."""
    return jax.vmap(lambda row: jax.random.bits(jax.random.fold_in(key, row), (2,)))(rows)


class Dropout(nn.Module):
    """Does nothing when `keys` is None."""

    rate: float

    def __call__(
        self,
        x: Float[Array, "b ..."],
        keys: RowKeys | None,
        positions: Int[Array, "b e"] | None = None,
    ) -> Float[Array, "b ..."]:
        """If `x` holds only the vectors at some `positions`, they get those positions' bits."""
        if (own := self.own_keys(keys)) is None:
            return x
        if positions is None:
            return drop(x, self.rate, own)
        index = positions[..., None] * x.shape[-1] + jnp.arange(x.shape[-1])
        return drop(x, self.rate, own, index.astype(jnp.uint32))

    def own_keys(self, keys: RowKeys | None) -> RowKeys | None:
        """This module's key for each row. None if it drops nothing."""
        if keys is None or self.rate == 0:
            return None
        return scramble(keys, jnp.uint32(zlib.crc32("/".join(self.path).encode())))


def drop(
    x: Float[Array, "b ..."],
    rate: float,
    keys: RowKeys,
    index: UInt32[Array, "#b ..."] | None = None,
) -> Float[Array, "b ..."]:
    """`index` is each element's place in its row, if `x` is only a part of that row."""
    first, second = jnp.expand_dims(keys.T, range(2, x.ndim + 1))
    bits = scramble((_index_in_row(x.shape) if index is None else index) + first, second)
    keep = bits >= jnp.uint32(round(rate * (2**32 - 1)))
    return jnp.where(keep, x * jnp.float32(1 / (1 - rate)), 0).astype(x.dtype)


def scramble(x: UInt32[Array, "..."], key: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """A keyed bijection whose high bits depend on every bit of `x`; MurmurHash3's multipliers."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    return (x ^ (x >> 13) ^ key) * jnp.uint32(0xC2B2AE35)


def _index_in_row(shape: tuple[int, ...]) -> UInt32[Array, "1 ..."]:
    """Built from one iota for each axis, since reshaping a flat one would not fuse."""
    row = (1, *shape[1:])
    index = jnp.zeros(row, jnp.uint32)
    for axis in range(1, len(row)):
        index += jax.lax.broadcasted_iota(jnp.uint32, row, axis) * math.prod(row[axis + 1 :])
    return index
