"""From the vectors of an example's tokens to one for the example."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bert_jax.model.heads import pick
from bert_jax.model.module import Hidden


def pool(
    x: Hidden, mask: Int[Array, "b s"], cls_positions: Int[Array, "b e"] | None, pooling: str
) -> Float[Array, "b h"] | Float[Array, "b e h"]:
    """`pooling` is cls, mean, max or last. A packed row's examples start at `cls_positions`."""
    if cls_positions is None:
        if pooling == "cls":
            return x[:, 0]
        return pool(x, mask, jnp.zeros((len(x), 1), jnp.int32), pooling)[:, 0]
    if pooling == "cls":
        return pick(x, cls_positions)
    is_own = mask[:, None, :] == jnp.take_along_axis(mask, cls_positions, axis=1)[:, :, None]
    if pooling == "mean":
        sums = jnp.einsum("bes,bsh->beh", is_own.astype(x.dtype), x)
        return sums / is_own.sum(axis=-1, keepdims=True)
    if pooling == "max":
        return jnp.where(is_own[..., None], x[:, None], -jnp.inf).max(axis=2)
    return pick(x, (is_own * jnp.arange(mask.shape[1])).max(axis=-1))


def unit_length(x: Float[Array, "... h"]) -> Float[Array, "... h"]:
    """In float32. A vector of zeros stays so, and has a finite gradient."""
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis=-1, keepdims=True), 1e-24))
