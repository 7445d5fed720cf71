"""Positions as the distance between two tokens: MPNet's bias, and DeBERTa's disentangled attention.

Arrays with an axis of 2s have an entry for each offset from a query to a key, from 1 - s to s.
"""

import math

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int

from bert_jax.model.architecture import Architecture
from bert_jax.model.module import BertModule, Heads
from bert_jax.model.weights import declared

SHARED = "relative_positions"  # their name in `context.shared`


class RelativePositions(BertModule):
    """The table that serves all layers."""

    @nn.compact
    def __call__(self, length: int) -> Float[Array, "n s t"] | Float[Array, "buckets h"]:
        """The bias on every layer's scores, or the normed vectors of disentangled attention."""
        arch, normal = self.arch, nn.initializers.truncated_normal(self.arch.init_scale)
        if arch.positions == "disentangled":
            shape = (2 * arch.buckets, arch.hidden_size)
            return self.norm("norm")(self.param("table", declared(normal, (None, "hidden")), shape))
        table = self.param("table", declared(normal, (None, None)), (arch.buckets, arch.num_heads))
        by_offset = table[bias_buckets(_offsets(length), arch)].T
        return _by_key(jnp.broadcast_to(by_offset[:, None], (arch.num_heads, length, 2 * length)))


def disentangled_scores(
    query: Heads,
    key: Heads,
    position_queries: Float[Array, "buckets n d"],
    position_keys: Float[Array, "buckets n d"],
    arch: Architecture,
) -> Float[Array, "b n s t"]:
    """q_i·Kr[c] + k_j·Qr[c], where c is the bucket of i - j. They are not scaled yet."""

    def scores(x: Heads, table: Float[Array, "buckets n d"], sign: int) -> Float[Array, "b n s t"]:
        by_offset = table[disentangled_buckets(sign * _offsets(x.shape[1]), arch)]
        return _by_key(jnp.einsum("bsnd,ond->bnso", x, by_offset, preferred_element_type="float32"))

    return scores(query, position_keys, -1) + scores(key, position_queries, 1).swapaxes(2, 3)


def bias_buckets(offsets: Int[np.ndarray, " o"], arch: Architecture) -> Int[np.ndarray, " o"]:
    """Each side has half of the buckets. Half of those are exact, and the rest grow wider."""
    half, distances = arch.buckets // 2, np.abs(offsets)
    exact = half // 2
    growth = np.log(np.maximum(distances, exact) / exact) / math.log(arch.reach / exact)
    far = np.minimum(exact + (growth * (half - exact) + 1e-9).astype(int), half - 1)
    return half * (offsets > 0) + np.where(distances < exact, distances, far)


def disentangled_buckets(
    offsets: Int[np.ndarray, " o"], arch: Architecture
) -> Int[np.ndarray, " o"]:
    """The same idea with DeBERTa's rounding. Each side has `arch.buckets` of them."""
    exact, distances = arch.buckets // 2, np.abs(offsets)
    growth = np.log(np.maximum(distances, exact) / exact) / math.log((arch.reach - 1) / exact)
    far = exact + np.ceil(growth * (exact - 1) - 1e-9).astype(int)
    signed = np.sign(offsets) * np.where(distances <= exact, distances, far)
    return np.clip(signed + arch.buckets, 0, 2 * arch.buckets - 1)


def _offsets(length: int) -> Int[np.ndarray, " 2*s"]:
    return np.arange(1 - length, length + 1)


def _by_key(x: Float[Array, "... s 2*s"]) -> Float[Array, "... s t"]:
    """Turns offsets into keys: row i moves left by s - 1 - i. Reshaping spares a slow gather."""
    *others, length, width = x.shape
    flat = x.reshape(*others, -1)[..., length - 1 : length - 1 + length * (width - 1)]
    return flat.reshape(*others, length, width - 1)[..., :length]
