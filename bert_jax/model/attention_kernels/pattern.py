"""One layer's attention in its plain form, between any run of queries and any run of keys."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bert_jax.model.context import Context
from bert_jax.model.dropout import RowKeys, drop

Heads = Float[Array, "b s n d"]
Probabilities = Float[Array, "b n s t"]
Mask = Bool[Array, "b s t"]
Index = Int[Array, " s"]  # places in the row


class Pattern(NamedTuple):
    context: Context
    window: int | None = None  # tokens to each side
    alibi: bool = False
    dropout_rate: float = 0.0
    dropout_keys: RowKeys | None = None  # of this layer. None: no dropout.

    def windowed(self, mask: Mask, queries: Index, keys: Index) -> Mask:
        return mask if self.window is None else mask & (_distance(queries, keys) <= self.window)


def plain_attention(
    query: Heads,
    key: Heads,
    value: Heads,
    mask: Mask,
    pattern: Pattern,
    queries: Index,
    keys: Index,
) -> tuple[Heads, Probabilities]:
    scores = jnp.einsum("bsnd,btnd->bnst", query, key, preferred_element_type=jnp.float32)
    scores /= math.sqrt(query.shape[-1])
    if pattern.alibi:
        slopes = 2 ** (-8 * jnp.arange(1, query.shape[2] + 1) / query.shape[2])
        scores -= slopes[:, None, None] * _distance(queries, keys)
    # Not -inf, which would give NaN in a row that may attend to nothing.
    scores = jnp.where(mask[:, None], scores, -1e30)
    # The softmax is normalised after the matmul with the values. That saves a pass over the
    # [s, t] array, forward and backward, and such passes dominate a layer at length 512.
    exps = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    total = exps.sum(axis=-1, keepdims=True)
    kept = _dropped_out(exps, pattern, queries, keys).astype(value.dtype)
    heads = jnp.einsum("bnst,btnd->bsnd", kept, value, preferred_element_type=jnp.float32)
    return heads / total.swapaxes(1, 2), exps / total


def _dropped_out(x: Probabilities, pattern: Pattern, queries: Index, keys: Index) -> Probabilities:
    """A block gets the bits that its place in the whole [n, s, t] array would."""
    if pattern.dropout_keys is None:
        return x
    length = pattern.context.example_ids.shape[1]
    if x.shape[2:] == (length, length):
        return drop(x, pattern.dropout_rate, pattern.dropout_keys)
    head, s, t = (i.astype(jnp.uint32) for i in (jnp.arange(x.shape[1]), queries, keys))
    index = (head[:, None, None] * length + s[:, None]) * length + t
    return drop(x, pattern.dropout_rate, pattern.dropout_keys, index[None])


def _distance(queries: Index, keys: Index) -> Int[Array, "s t"]:
    return jnp.abs(queries[:, None] - keys)
