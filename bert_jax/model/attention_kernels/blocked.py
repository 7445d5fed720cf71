"""Attention a block of queries at a time, recomputed in the backward pass.

Memory is linear in the length. With a window, a block sees only itself and its two neighbours, so
time is linear too.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from bert_jax.model.attention_kernels import fused
from bert_jax.model.attention_kernels.pattern import Pattern
from bert_jax.model.context import may_attend
from bert_jax.model.module import Heads

LONGEST_PLAIN = 1024
GLOBAL_BLOCK = 512
SMALLEST_LOCAL_BLOCK = 64
_NO_EXAMPLE = -1  # the example id of the padding that fills a block


def pays_off(length: int, window: int | None) -> bool:
    """Whether blocks are cheaper than plain attention."""
    return length > LONGEST_PLAIN or _is_local(length, window)


def blocked_attention(query: Heads, key: Heads, value: Heads, pattern: Pattern) -> Heads:
    length, ids = query.shape[1], pattern.context.example_ids.astype(jnp.int32)
    is_local = _is_local(length, pattern.window)
    size = max(pattern.window or 0, SMALLEST_LOCAL_BLOCK) if is_local else GLOBAL_BLOCK
    index = jnp.arange(length)[None]
    queries = (_blocks(query, size), _blocks(ids, size, _NO_EXAMPLE), _blocks(index, size))

    @jax.checkpoint
    def attend(block: tuple[Array, ...], visible: tuple[Array, ...]) -> Heads:
        (q, q_ids, [s]), (k, v, k_ids, [t]) = block, visible
        mask = pattern.windowed(may_attend(q_ids, k_ids, s, t, pattern.context.direction), s, t)
        if not is_local and fused.cudnn_applies(k, pattern):
            return fused.cudnn_attention(q, k, v, mask)
        return pattern.attend(q, k, v, mask, s, t)

    if is_local:
        # Slicing the keys inside the loop would make each block's gradient as long as the row.
        filled = ((key, 0), (value, 0), (ids, _NO_EXAMPLE), (index, 0))
        bands = tuple(_with_neighbours(_blocks(x, size, fill), fill) for x, fill in filled)
        at_once = max(1, GLOBAL_BLOCK // size)
        heads = jax.lax.map(lambda both: attend(*both), (queries, bands), batch_size=at_once)
    else:
        heads = jax.lax.map(lambda block: attend(block, (key, value, ids, index)), queries)
    return heads.swapaxes(0, 1).reshape(len(query), -1, *query.shape[2:])[:, :length]


def _is_local(length: int, window: int | None) -> bool:
    """Whether three blocks are under half of the row."""
    return window is not None and length >= 6 * max(window, SMALLEST_LOCAL_BLOCK)


def _blocks(x: Array, size: int, fill: int = 0) -> Array:
    """Cuts [b, s, ...] into [blocks, b, size, ...]."""
    widths = [(0, 0), (0, -x.shape[1] % size), *[(0, 0)] * (x.ndim - 2)]
    return (
        jnp.pad(x, widths, constant_values=fill)
        .reshape(len(x), -1, size, *x.shape[2:])
        .swapaxes(0, 1)
    )


def _with_neighbours(blocks: Array, fill: int) -> Array:
    """Each block between the one before it and the one after it."""
    padded = jnp.pad(blocks, [(1, 1), *[(0, 0)] * (blocks.ndim - 1)], constant_values=fill)
    return jnp.concatenate([padded[:-2], blocks, padded[2:]], axis=2)
