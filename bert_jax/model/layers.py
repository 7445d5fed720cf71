"""The embeddings and the Transformer layer."""

import math

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from bert_jax.model.architecture import Architecture
from bert_jax.model.dense import Dense
from bert_jax.model.dropout import Dropout, RowKeys

Hidden = Float[Array, "b s h"]
AttentionWeights = Float[Array, "b n s t"]


class Block(nn.Module):
    """What BERT's modules share. Weights are float32; `dtype` is that of the matrix products."""

    arch: Architecture
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def dense(self, name: str, equation: str, *shape: int) -> Dense:
        return Dense(equation, shape, self.arch.dense_init_scale, self.dtype, name=name)

    @nn.nowrap
    def norm(self, name: str) -> nn.LayerNorm:
        # Flax takes the statistics in float32 and in one pass.
        return nn.LayerNorm(self.arch.layer_norm_epsilon, dtype=self.dtype, name=name)

    @nn.nowrap
    def activate(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        if self.arch.activation == "relu":
            return nn.relu(x)
        wide = x.astype(jnp.float32)
        if self.arch.activation == "gelu_tanh":
            return nn.gelu(wide, approximate=True).astype(x.dtype)
        # nn.gelu's exact form goes through erfc, which costs several times as much.
        return (0.5 * wide * (1 + jax.lax.erf(wide * math.sqrt(0.5)))).astype(x.dtype)


class Embeddings(Block):
    """Token, position and segment embeddings: summed, normalised and dropped out."""

    def setup(self) -> None:
        arch = self.arch
        normal = nn.initializers.truncated_normal(arch.init_scale)
        self.tokens = self.param("tokens", normal, (arch.vocab_size, arch.hidden_size))
        self.positions = self.param("positions", normal, (arch.max_positions, arch.hidden_size))
        self.segments = self.param("segments", normal, (arch.num_segments, arch.hidden_size))

    @nn.compact
    def __call__(
        self,
        token_ids: Int[Array, "b s"],
        segment_ids: Int[Array, "b s"],
        position_ids: Int[Array, "b s"] | None = None,
        dropout_keys: RowKeys | None = None,
    ) -> Hidden:
        length = token_ids.shape[1]
        if position_ids is None and length > self.arch.max_positions:
            raise ValueError(
                f"{length} tokens, but the model has {self.arch.max_positions} positions."
            )
        # Asked for whole along h, or the compiler would gather the batch to meet a split table.
        tokens = nn.with_logical_constraint(self.tokens, ("vocab", None))
        positions = nn.with_logical_constraint(self.positions, (None, None))
        # `take` gives NaN for an id past the table, where indexing would give the last row.
        x = constrain_hidden(jnp.take(tokens, token_ids, axis=0))
        x += positions[:length] if position_ids is None else jnp.take(positions, position_ids, 0)
        # A product, because the gradient of a lookup is a slow scatter onto just two rows.
        x += nn.one_hot(segment_ids, self.arch.num_segments) @ self.segments
        x = Dropout(self.arch.dropout, name="dropout")(self.norm("norm")(x), dropout_keys)
        return constrain_hidden(x)


class Attention(Block):
    """Multi-head self-attention. Kernels keep the heads as an axis, which spares TPUs a reshape."""

    @nn.compact
    def __call__(
        self, x: Hidden, visible: Bool[Array, "b s t"], dropout_keys: RowKeys | None = None
    ) -> tuple[Hidden, AttentionWeights]:
        h, n, d = self.arch.hidden_size, self.arch.num_heads, self.arch.head_size
        query, key, value = (
            _constrain_heads(self.dense(name, "bsh,hnd->bsnd", h, n, d)(x))
            for name in ("query", "key", "value")
        )
        scores = jnp.einsum("bsnd,btnd->bnst", query, key, preferred_element_type=jnp.float32)
        # A finite floor keeps a row that sees nothing finite too.
        scores = jnp.where(visible[:, None], scores / math.sqrt(d), -1e30)
        # The softmax divides after the values are mixed. That spares each direction a pass over
        # the s by t array, which is most of a layer's time at length 512.
        odds = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
        total = odds.sum(axis=-1, keepdims=True)
        kept = Dropout(self.arch.attention_dropout, name="dropout")(odds, dropout_keys)
        mixed = jnp.einsum(
            "bnst,btnd->bsnd", kept.astype(self.dtype), value, preferred_element_type=jnp.float32
        )
        mixed = _constrain_heads(mixed / total.swapaxes(1, 2))
        return self.dense("output", "bsnd,ndh->bsh", n, d, h)(mixed), odds / total


class FeedForward(Block):
    @nn.compact
    def __call__(self, x: Hidden) -> Hidden:
        h, f = self.arch.hidden_size, self.arch.intermediate_size
        wide = self.dense("expand", "bsh,hf->bsf", h, f)(x)
        wide = nn.with_logical_constraint(wide, ("batch", None, "feed_forward"))
        return self.dense("contract", "bsf,fh->bsh", f, h)(self.activate(wide))


class Layer(Block):
    """Attention, then the feed-forward layer, each with dropout, a residual and LayerNorm."""

    @nn.compact
    def __call__(
        self, x: Hidden, visible: Bool[Array, "b s t"], dropout_keys: RowKeys | None = None
    ) -> tuple[Hidden, AttentionWeights]:
        def add_and_norm(name: str, x: Hidden, update: Hidden) -> Hidden:
            update = Dropout(self.arch.dropout, name=f"{name}_dropout")(update, dropout_keys)
            return constrain_hidden(self.norm(f"{name}_norm")(x + update))

        attention = Attention(self.arch, self.dtype, name="attention")
        feed_forward = FeedForward(self.arch, self.dtype, name="feed_forward")
        attended, weights = attention(x, visible, dropout_keys)
        x = add_and_norm("attention", x, attended)
        x = add_and_norm("feed_forward", x, feed_forward(x))
        return x, weights


def constrain_hidden(x: Hidden) -> Hidden:
    return nn.with_logical_constraint(x, ("batch", None, None))


def _constrain_heads(x: Float[Array, "b s n d"]) -> Float[Array, "b s n d"]:
    return nn.with_logical_constraint(x, ("batch", None, "heads", None))
