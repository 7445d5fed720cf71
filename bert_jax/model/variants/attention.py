"""Attention with grouped keys, QK-norm, later kinds of positions, windows and faster kernels."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import linen as nn
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from bert_jax.model.architecture import ATTENTION
from bert_jax.model.attention_kernels import faster_attention
from bert_jax.model.attention_kernels.pattern import Pattern
from bert_jax.model.context import Context
from bert_jax.model.dense import Dense
from bert_jax.model.dropout import site_keys
from bert_jax.model.module import Heads, Hidden, Probabilities, default_part
from bert_jax.model.stack import PROJECTION
from bert_jax.model.transformer import BertAttention
from bert_jax.model.variants import relative
from bert_jax.model.variants.rotary import rotate

_AXES = ("hidden", "heads", None)


@default_part
class Attention(BertAttention):
    slot: ClassVar = ATTENTION

    def project(self, name: str, x: Hidden) -> Heads:
        if self._heads_of(name) == self.arch.num_heads:
            return checkpoint_name(super().project(name, x), PROJECTION)
        features = (self._heads_of(name), self.arch.head_size)
        return self._for_each_head(
            checkpoint_name(self.dense(name, features, _AXES)(x), PROJECTION)
        )

    def mix_values(
        self,
        query: Heads,
        key: Heads,
        value: Heads,
        context: Context,
        bias: Float[Array, "#b #n s t"] | None = None,
    ) -> tuple[Heads, Probabilities]:
        """The probabilities come from the plain form, which `jax.jit` drops if nothing reads it."""
        arch, window = self.arch, self.arch.window_at(self.index)
        if arch.qk_norm:
            query, key = self.norm("query_norm", "rms")(query), self.norm("key_norm", "rms")(key)
        if arch.positions == "rotary":
            base = (window and arch.local_rotary_base) or arch.rotary_base
            query, key = (rotate(x, context.positions, base) for x in (query, key))
        if arch.positions == "relative_bias":
            bias = context.shared[relative.SHARED] + (0 if bias is None else bias)
        if arch.positions == "disentangled":  # Three terms are summed, so the scale is 1 / √(3d).
            queries, keys = (
                self._again(name, context.shared[relative.SHARED]) for name in ("query", "key")
            )
            scores = relative.disentangled_scores(query, key, queries, keys, arch)
            bias = scores / math.sqrt(3 * arch.head_size) + (0 if bias is None else bias)
            query = query / math.sqrt(3)
        drops = site_keys(context.dropout_keys, (*self.path, "dropout"), arch.attention_dropout)
        pattern = Pattern(context, window, arch.positions == "alibi", arch.attention_dropout, drops)

        places = jnp.arange(query.shape[1])
        mask = pattern.windowed(context.attention_mask, places, places)
        total_bias = pattern.bias(query.shape[2], places, places) + (0 if bias is None else bias)
        windowed = context.replace(custom_mask=mask)
        heads, probabilities = super().mix_values(query, key, value, windowed, total_bias)
        is_standard = bias is None and context.custom_mask is None
        faster = faster_attention(query, key, value, mask, pattern) if is_standard else None
        return heads if faster is None else faster, probabilities

    def merge_heads(self, heads: Heads, context: Context) -> Hidden:
        if context.head_mask is not None:
            heads *= context.head_mask[self.index][:, None]
        return super().merge_heads(heads, context)

    def _heads_of(self, name: str) -> int:
        return (name in ("key", "value") and self.arch.num_kv_heads) or self.arch.num_heads

    def _for_each_head(self, x: Float[Array, "... groups d"]) -> Float[Array, "... n d"]:
        return jnp.repeat(x, self.arch.num_heads // x.shape[-2], axis=-2)

    @nn.nowrap
    def _again(self, name: str, x: Float[Array, "rows h"]) -> Float[Array, "rows n d"]:
        """Applies the dense layer that `project` has made to other vectors."""
        scope: Any = self.scope.push(name, reuse=True)  # type: ignore[union-attr]
        arch, features = self.arch, (self._heads_of(name), self.arch.head_size)
        dense = Dense(features, _AXES, arch.dense_init_scale, self.dtype, arch.bias, parent=scope)
        return self._for_each_head(dense(x))
