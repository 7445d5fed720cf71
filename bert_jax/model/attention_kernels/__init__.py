"""Faster ways to compute the same attention, and the choice between them."""

from bert_jax.model.attention_kernels import blocked, fused
from bert_jax.model.attention_kernels.pattern import Mask, Pattern
from bert_jax.model.module import Heads


def faster_attention(
    query: Heads, key: Heads, value: Heads, mask: Mask, pattern: Pattern
) -> Heads | None:
    """Each head's output, or None if no kernel suits the row and the device."""
    if pattern.context.pallas:
        return fused.pallas_attention(query, key, value, pattern)
    if blocked.pays_off(query.shape[1], pattern.window):
        return blocked.blocked_attention(query, key, value, pattern)
    if fused.cudnn_applies(query, pattern):
        return fused.cudnn_attention(query, key, value, mask)
    return None
