"""The base class of BERT's Flax modules, with the small layers that they are built from."""

import math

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


class BertModule(nn.Module):
    """Weights are float32. `dtype` is that of the matmuls."""

    arch: Architecture
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def dense(self, name: str, features: int | tuple[int, ...], axes: Axes) -> Dense:
        """`features` are the output's last axes. `axes` name the kernel's: inputs, then outputs."""
        features = (features,) if isinstance(features, int) else features
        return Dense(
            features, axes, self.arch.dense_init_scale, self.dtype, self.arch.bias, name=name
        )

    @nn.nowrap
    def norm(self, name: str, kind: str | None = None) -> nn.LayerNorm | nn.RMSNorm:
        """By default of the kind in `model.norm`. Flax takes the statistics in float32."""
        epsilon = self.arch.layer_norm_epsilon
        if (kind or self.arch.norm) == "rms":
            return nn.RMSNorm(epsilon, dtype=self.dtype, name=name)
        return nn.LayerNorm(epsilon, dtype=self.dtype, use_bias=self.arch.bias, name=name)

    @nn.nowrap
    def activate(self, x: Float[Array, "..."], kind: str | None = None) -> Float[Array, "..."]:
        """By default with `model.activation`."""
        if (kind := kind or self.arch.activation) == "relu":
            return nn.relu(x)
        wide = x.astype(jnp.float32)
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
    """Splits the rows over the devices, and nothing else."""
    return nn.with_logical_constraint(x, ("batch", None, None))
