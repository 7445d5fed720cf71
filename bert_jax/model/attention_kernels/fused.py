"""Kernels that never write the scores to memory: cuDNN's on a GPU, and Pallas's on a TPU.

Neither has our dropout or ALiBi.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array

from bert_jax.errors import InputError
from bert_jax.model.attention_kernels.pattern import Mask, Pattern
from bert_jax.model.module import Heads

_TPU_TILE = 128


def cudnn_applies(x: Heads, pattern: Pattern) -> bool:
    """Whether cuDNN's kernel can take these heads on this device."""
    length, size = x.shape[1], x.shape[3]
    fits = x.dtype == jnp.bfloat16 and length % 2 == 0 and size % 8 == 0 and size <= 128
    if not fits or pattern.alibi or pattern.dropout_keys is not None or "NVIDIA" not in _device():
        return False
    return float(jax.local_devices(backend="gpu")[0].compute_capability) >= 8


def cudnn_attention(query: Heads, key: Heads, value: Heads, mask: Mask) -> Heads:
    def kernel(query: Heads, key: Heads, value: Heads, mask: Mask) -> Heads:
        return jax.nn.dot_product_attention(
            query, key, value, mask=mask[:, None], implementation="cudnn"
        )

    return _on_each_device(kernel)(query, key, value, mask)


def pallas_attention(query: Heads, key: Heads, value: Heads, pattern: Pattern) -> Heads:
    """JAX's splash attention, which skips the blocks that a window or a direction hides."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash  # slow to import

    if pattern.alibi or pattern.dropout_keys is not None:
        raise InputError("train.pallas_attention needs model.attention_dropout=0, and no ALiBi.")
    if "NVIDIA" in _device():
        raise InputError("train.pallas_attention is for TPUs. A GPU gets cuDNN's kernel unasked.")
    length, direction = query.shape[1], pattern.context.direction
    extra = -length % _TPU_TILE
    before = 0 if direction == "right_to_left" else pattern.window
    after = 0 if direction == "left_to_right" else pattern.window
    shape, sides = (length + extra,) * 2, (before, after)
    reach = splash.FullMask(shape) if sides == (None, None) else splash.LocalMask(shape, sides, 0)
    interpret = "TPU" not in _device()

    def kernel(query: Heads, key: Heads, value: Heads, example_ids: Array) -> Heads:
        masks = splash.MultiHeadMask([reach] * query.shape[2])
        one_row = splash.make_splash_mha_single_device(masks, interpret=interpret)
        by_head = (
            jnp.pad(x, ((0, 0), (0, extra), (0, 0), (0, 0))).swapaxes(1, 2)
            for x in (query / math.sqrt(query.shape[-1]), key, value)
        )
        ids = jnp.pad(example_ids.astype(np.int32), ((0, 0), (0, extra)), constant_values=-1)
        return jax.vmap(one_row)(*by_head, splash.SegmentIds(ids, ids)).swapaxes(1, 2)[:, :length]

    return _on_each_device(kernel)(query, key, value, pattern.context.example_ids)


def _on_each_device(kernel: Callable[..., Heads]) -> Callable[..., Heads]:
    """The kernel, called by each device on its rows and heads. The compiler cannot split it."""
    if jax.sharding.get_abstract_mesh().size <= 1:
        return kernel
    rows, heads = map(nn.logical_to_mesh_axes, (("batch",), ("batch", None, "heads", None)))
    split = functools.partial(jax.shard_map, check_vma=False)
    return split(kernel, in_specs=(heads, heads, heads, rows), out_specs=heads)


def _device() -> str:
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.device_kind if device else ""
