"""Multi-head self-attention."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from bert_jax.model.architecture import ATTENTION
from bert_jax.model.context import Context
from bert_jax.model.dropout import Dropout
from bert_jax.model.module import BertModule, Hidden

Heads = Float[Array, "b s n d"]
Probabilities = Float[Array, "b n s t"]


class Attention(BertModule):
    """Kernels keep the heads as an axis, which spares TPUs a reshape."""

    slot: ClassVar = ATTENTION
    index: int = 0  # of its layer, from 0

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> tuple[Hidden, Probabilities | None]:
        heads, probabilities = self.attend(x, context)
        if context.head_mask is not None:
            heads *= context.head_mask[self.index][:, None]
        output = self.dense("output", self.arch.hidden_size, ("heads", None, "hidden"))
        return output(_constrain_heads(heads)), probabilities

    def attend(self, x: Hidden, context: Context) -> tuple[Heads, Probabilities | None]:
        """Each head's output. A subclass may return None for the probabilities."""
        query, key, value = (self.project(name, x) for name in ("query", "key", "value"))
        scores = jnp.einsum("bsnd,btnd->bnst", query, key, preferred_element_type=jnp.float32)
        scores /= math.sqrt(self.arch.head_size)
        # Not -inf, which would give NaN in a row that may attend to nothing.
        scores = jnp.where(context.attention_mask[:, None], scores, -1e30)
        # The softmax is normalised after the matmul with the values. That saves a pass over the
        # [s, t] array, forward and backward, and such passes dominate a layer at length 512.
        exps = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
        total = exps.sum(axis=-1, keepdims=True)
        kept = Dropout(self.arch.attention_dropout, name="dropout")(exps, context.dropout_keys)
        heads = jnp.einsum(
            "bnst,btnd->bsnd", kept.astype(self.dtype), value, preferred_element_type=jnp.float32
        )
        return heads / total.swapaxes(1, 2), exps / total

    def project(self, name: str, x: Hidden) -> Heads:
        """A new dense layer from the hidden state to a vector for each head."""
        features = (self.arch.num_heads, self.arch.head_size)
        return _constrain_heads(self.dense(name, features, ("hidden", "heads", None))(x))


def _constrain_heads(x: Heads) -> Heads:
    return nn.with_logical_constraint(x, ("batch", None, "heads", None))
