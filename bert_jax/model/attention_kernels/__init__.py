"""Ways to compute the same attention from queries, keys and values, and the choice between them."""

import jax.numpy as jnp

from bert_jax.model.attention_kernels import blocked, fused
from bert_jax.model.attention_kernels.pattern import Heads, Pattern, Probabilities, plain_attention


def attention(
    query: Heads, key: Heads, value: Heads, pattern: Pattern
) -> tuple[Heads, Probabilities]:
    """The probabilities come from the plain form, which `jax.jit` drops if nothing reads it."""
    index = jnp.arange(query.shape[1])
    mask = pattern.windowed(pattern.context.attention_mask, index, index)
    heads, probabilities = plain_attention(query, key, value, mask, pattern, index, index)
    is_standard = pattern.context.custom_mask is None
    if is_standard and pattern.context.pallas:
        heads = fused.pallas_attention(query, key, value, pattern)
    elif is_standard and blocked.pays_off(query.shape[1], pattern.window):
        heads = blocked.blocked_attention(query, key, value, pattern)
    elif is_standard and fused.cudnn_applies(query, pattern):
        heads = fused.cudnn_attention(query, key, value, mask)
    return heads, probabilities
