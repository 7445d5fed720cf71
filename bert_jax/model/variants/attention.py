"""Attention with QK-norm, rotary positions, ALiBi, windows, a head mask and faster kernels."""

from typing import ClassVar

import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from bert_jax.model.architecture import ATTENTION
from bert_jax.model.attention_kernels import faster_attention
from bert_jax.model.attention_kernels.pattern import Pattern
from bert_jax.model.context import Context
from bert_jax.model.dropout import site_keys
from bert_jax.model.module import Heads, Hidden, Probabilities, default_part
from bert_jax.model.stack import PROJECTION
from bert_jax.model.transformer import BertAttention
from bert_jax.model.variants.rotary import rotate


@default_part
class Attention(BertAttention):
    slot: ClassVar = ATTENTION

    def project(self, name: str, x: Hidden) -> Heads:
        return checkpoint_name(super().project(name, x), PROJECTION)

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
        keys = site_keys(context.dropout_keys, (*self.path, "dropout"), arch.attention_dropout)
        pattern = Pattern(context, window, arch.positions == "alibi", arch.attention_dropout, keys)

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
