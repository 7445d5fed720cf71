"""The base class of BERT's Flax modules, with the small layers that they are built from."""

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from bert_jax.model import layer_losses
from bert_jax.model.architecture import Architecture
from bert_jax.model.context import Context
from bert_jax.model.dense import Dense
from bert_jax.model.weights import Axes

Hidden = Float[Array, "b s h"]
Heads = Float[Array, "b s n d"]  # a vector for each attention head
Probabilities = Float[Array, "b n s t"]  # how much position s attends to position t

T = TypeVar("T")
_DEFAULT_PARTS: dict[str, Any] = {}  # by the key that chooses another, such as model.attention


def default_part(cls: type[T]) -> type[T]:
    """Makes a class the one that `BertModule.part` takes if the config names none for its slot."""
    _DEFAULT_PARTS[cls.slot.key] = cls  # type: ignore[attr-defined]
    return cls


class BertModule(nn.Module):
    """A Flax module with an architecture. Its weights are float32, and its matmuls `dtype`."""

    arch: Architecture
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def part(self, kind: str, *args: Any, **kwargs: Any) -> Any:
        """A new module of the class that `model.KIND` names, or else of the built-in class."""
        make = getattr(self.arch, kind) or _DEFAULT_PARTS[f"model.{kind}"]
        return make(self.arch, self.dtype, *args, **kwargs)

    @nn.nowrap
    def dense(self, name: str, features: int | tuple[int, ...], axes: Axes) -> Dense:
        """A new dense layer. `axes` name its kernel's: the inputs, and then the `features`."""
        features = (features,) if isinstance(features, int) else features
        return Dense(
            features, axes, self.arch.dense_init_scale, self.dtype, self.arch.bias, name=name
        )

    @nn.nowrap
    def norm(self, name: str, kind: str | None = None) -> nn.LayerNorm | nn.RMSNorm:
        """A new norm, by default of the kind in `model.norm`. Its statistics are float32."""
        epsilon = self.arch.layer_norm_epsilon
        if (kind or self.arch.norm) == "rms":
            return nn.RMSNorm(epsilon, dtype=self.dtype, name=name)
        return nn.LayerNorm(epsilon, dtype=self.dtype, use_bias=self.arch.bias, name=name)

    @nn.nowrap
    def activate(self, x: Float[Array, "..."], kind: str | None = None) -> Float[Array, "..."]:
        """Applies an activation function, by default `model.activation`."""
        if (kind := kind or self.arch.activation) == "relu":
            return nn.relu(x)
        wide = x.astype(jnp.float32)
        if kind == "silu":
            return nn.silu(wide).astype(x.dtype)
        if kind == "gelu_tanh":
            return nn.gelu(wide, approximate=True).astype(x.dtype)
        # nn.gelu's exact form goes through erfc, which costs several times as much.
        return (0.5 * wide * (1 + jax.lax.erf(wide * math.sqrt(0.5)))).astype(x.dtype)

    @nn.nowrap
    def add_loss(
        self, name: str, values: Float[Array, "b s"], context: Context, weight: float = 1.0
    ) -> None:
        """Adds `weight` times the mean of `values`, over real tokens and layers, to the loss."""
        layer_losses.record(self, f"{name}_loss", values, context, weight)

    @nn.nowrap
    def add_metric(self, name: str, values: Float[Array, "b s"], context: Context) -> None:
        """Logs the mean of `values`, over real tokens and layers, as `layer_NAME`."""
        layer_losses.record(self, name, values, context, weight=0)


def constrain_hidden(x: Hidden) -> Hidden:
    """Tells the compiler to split the rows of `x` over the devices, and no other axis."""
    return nn.with_logical_constraint(x, ("batch", None, None))
