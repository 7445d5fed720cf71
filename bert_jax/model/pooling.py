"""Picking some of a row's vectors, and pooling an example's vectors into one."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bert_jax.model.module import Hidden, constrain_hidden

_LONGEST_ONE_HOT = 1024  # Beyond this, its [p, s] array costs more than a gather does.


def pick(x: Hidden, positions: Int[Array, "b p"]) -> Float[Array, "b p h"]:
    """Each row's vectors at its positions. It is a matmul, because TPUs gather slowly."""
    if x.shape[1] > _LONGEST_ONE_HOT:
        return constrain_hidden(jnp.take_along_axis(x, positions[..., None], axis=1))
    chosen = jax.nn.one_hot(positions, x.shape[1], dtype=x.dtype)
    return constrain_hidden(jnp.einsum("bps,bsh->bph", chosen, x))


def pool(
    x: Hidden,
    mask: Int[Array, "b s"],
    cls_positions: Int[Array, "b e"] | None,
    pooling: str,
    unpooled: Int[Array, "b e"] | None = None,
) -> Float[Array, "b h"] | Float[Array, "b e h"]:
    """One vector for each example. A packed row holds several.

    `pooling` is a value of `model.embed_pooling`. The first `unpooled` tokens are left out.
    """
    if cls_positions is None:
        if pooling == "cls":
            return x[:, 0]
        return pool(x, mask, jnp.zeros((len(x), 1), jnp.int32), pooling)[:, 0]
    firsts = cls_positions if unpooled is None else cls_positions + unpooled
    if pooling == "cls":
        return pick(x, firsts)
    is_member = mask[:, None, :] == jnp.take_along_axis(mask, cls_positions, axis=1)[:, :, None]
    positions = jnp.arange(mask.shape[1])[None, None]
    if unpooled is not None:
        is_member &= positions >= firsts[..., None]
    if pooling.endswith("mean"):
        ranks = positions - cls_positions[..., None] + 1  # A later token weighs more.
        weights = is_member * ranks if pooling == "weighted_mean" else is_member
        sums = jnp.einsum("bes,bsh->beh", weights.astype(x.dtype), x)
        total = weights.sum(axis=-1, keepdims=True)
        return sums / (jnp.sqrt(total) if pooling == "sqrt_mean" else total)
    if pooling == "max":
        return jnp.where(is_member[..., None], x[:, None], -jnp.inf).max(axis=2)
    return pick(x, (is_member * positions).max(axis=-1))


def unit_length(x: Float[Array, "... h"]) -> Float[Array, "... h"]:
    """The vectors scaled to length 1, in float32. Zeros stay zeros, with a finite gradient."""
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis=-1, keepdims=True), 1e-24))
