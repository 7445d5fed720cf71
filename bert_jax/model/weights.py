"""What a weight declares about itself. Sharding and weight decay follow from that."""

import contextvars
import dataclasses
import fnmatch
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
from flax import linen as nn
from flax import struct, traverse_util
from jax.nn.initializers import Initializer

from bert_jax.errors import InputError

Params = dict[str, Any]
Axes = tuple[str | None, ...]
ParamSpecs = dict[str, Any]  # nested like the params, with a Weight for each array

_describing = contextvars.ContextVar("describing", default=False)


@dataclasses.dataclass(frozen=True)
class Weight:
    shape: tuple[int, ...]
    axes: Axes  # logical, as in `parallel.sharding.RULES`. None is never split.
    decay: bool  # whether weight decay applies
    input_axes: int  # If it is a matmul's kernel, how many leading axes are summed over. Else 0.

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class _Declared(nn.LogicallyPartitioned):
    decay: bool = struct.field(default=True, pytree_node=False)
    input_axes: int = struct.field(default=0, pytree_node=False)


def declared(
    init: Initializer, axes: Axes, *, decay: bool = True, input_axes: int = 0
) -> Callable[..., Any]:
    """An initializer that also states the fields of `Weight`.

    It is `nn.with_logical_partitioning` with two more facts, and `init` still gives plain arrays.
    """

    def initializer(*args: Any, **kwargs: Any) -> Any:
        value = init(*args, **kwargs)
        if not _describing.get():
            return value
        return _Declared(value, axes, decay=decay, input_axes=input_axes)

    return initializer


def describe(init: Callable[[], Params]) -> ParamSpecs:
    """The `Weight` of each array that `init` would make. It computes nothing."""
    token = _describing.set(True)
    try:
        boxed = jax.eval_shape(init)
    finally:
        _describing.reset(token)
    return dict(traverse_util.path_aware_map(_weight, boxed))


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a name like encoder/layer_0/attention/key/bias is or is under a pattern."""
    return any(fnmatch.fnmatchcase(f"{name}/", f"{pattern}/*") for pattern in patterns)


def _weight(path: tuple[Any, ...], leaf: Any) -> Weight:
    name = "/".join(path)
    if not isinstance(leaf, nn.Partitioned):
        if leaf.ndim > 1:
            raise InputError(
                f"The weight {name}, of shape {leaf.shape}, declares no axes, so every device "
                "would hold all of it. Make it with `self.dense`, or wrap its initializer in "
                "`bert_jax.model.declared`. See docs/extending.md."
            )
        return Weight(leaf.shape, (None,) * leaf.ndim, decay=False, input_axes=0)
    shape = leaf.value.shape
    if len(leaf.names) != len(shape):
        raise InputError(f"The weight {name} has the shape {shape}, but the axes {leaf.names}.")
    if isinstance(leaf, _Declared):
        return Weight(shape, tuple(leaf.names), leaf.decay, leaf.input_axes)
    # Flax's own annotation. As in its layers, a matrix is taken for a kernel with outputs last.
    return Weight(shape, tuple(leaf.names), len(shape) > 1, max(0, len(shape) - 1))
