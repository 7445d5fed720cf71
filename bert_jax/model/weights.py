"""The metadata of weights, from which their sharding, weight decay and layer decay follow."""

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
Path = tuple[str, ...]
Axes = tuple[str | None, ...]
ParamSpecs = dict[str, Any]  # nested like the params, with a Weight for each array

# While `describe` runs: the depth of each module that has one, by its path. Otherwise None.
_depths: contextvars.ContextVar[dict[Path, int] | None] = contextvars.ContextVar(
    "depths", default=None
)


@dataclasses.dataclass(frozen=True)
class Weight:
    """The metadata of one array of the params."""

    shape: tuple[int, ...]
    axes: Axes  # logical, as in `parallel.sharding.RULES`. None is never split.
    decay: bool  # whether weight decay applies
    input_axes: int  # If it is a matmul's kernel, how many leading axes are summed over. Else 0.
    depth: int | None = None  # 0 in the embeddings, n in the n-th layer, and None above the layers

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class _Declared(nn.LogicallyPartitioned):
    decay: bool = struct.field(default=True, pytree_node=False)
    input_axes: int = struct.field(default=0, pytree_node=False)
    depth: int | None = struct.field(default=None, pytree_node=False)


def declared(
    init: Initializer,
    axes: Axes,
    *,
    decay: bool = True,
    input_axes: int = 0,
    depth: int | None = None,
) -> Callable[..., Any]:
    """An initializer that also states the fields of `Weight`.

    It is `nn.with_logical_partitioning` with more facts, and `init` still gives plain arrays.
    """

    def initializer(*args: Any, **kwargs: Any) -> Any:
        value = init(*args, **kwargs)
        if _depths.get() is None:
            return value
        return _Declared(value, axes, decay=decay, input_axes=input_axes, depth=depth)

    return initializer


def set_depth(path: Path, depth: int) -> None:
    """States the depth of the weights under a module, for those that do not declare their own."""
    if (depths := _depths.get()) is not None:
        depths[path] = depth


def describe(init: Callable[[], Params]) -> ParamSpecs:
    """The metadata of each array that `init` would make. It computes nothing."""
    depths: dict[Path, int] = {}
    token = _depths.set(depths)
    try:
        boxed = jax.eval_shape(init)
    finally:
        _depths.reset(token)

    def spec(path: tuple[Any, ...], leaf: Any) -> Weight:
        weight = _declared_spec("/".join(path), leaf)
        enclosing = (depths[path[:end]] for end in range(len(path)) if path[:end] in depths)
        depth = next(enclosing, None) if weight.depth is None else weight.depth
        return dataclasses.replace(weight, depth=depth)

    return dict(traverse_util.path_aware_map(spec, boxed))


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern matches a name like encoder/layer_0/attention/key/bias, or its module."""
    return any(fnmatch.fnmatchcase(f"{name}/", f"{pattern}/*") for pattern in patterns)


def _declared_spec(name: str, leaf: Any) -> Weight:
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
        return Weight(shape, tuple(leaf.names), leaf.decay, leaf.input_axes, leaf.depth)
    # Flax's own annotation. As in its layers, a matrix is taken for a kernel with outputs last.
    return Weight(shape, tuple(leaf.names), len(shape) > 1, max(0, len(shape) - 1))
