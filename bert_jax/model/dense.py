"""A dense layer over any number of axes."""

import contextlib
import functools
import string

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from bert_jax.model.weights import Axes, declared

Tensor = Float[Array, "..."]


class Dense(nn.Module):
    features: tuple[int, ...]  # the output's last axes
    axes: Axes  # of the kernel: those that are summed over, and then one for each feature
    init_scale: float
    dtype: DTypeLike
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Tensor) -> Tensor:
        inputs = len(self.axes) - len(self.features)
        normal = nn.initializers.truncated_normal(self.init_scale)
        shape = (*x.shape[-inputs:], *self.features)
        kernel = self.param("kernel", declared(normal, self.axes, input_axes=inputs), shape)
        # Cast, and then gather what FSDP split. Otherwise a TPU runs the matmul as a slower loop.
        gathered = tuple(None if axis == "hidden" else axis for axis in self.axes)
        kernel = nn.with_logical_constraint(kernel.astype(self.dtype), gathered)
        y = matmul(x.astype(self.dtype), kernel, inputs)
        if not self.use_bias:
            return y
        zeros = declared(nn.initializers.zeros, (None,) * len(self.features), decay=False)
        return y + self.param("bias", zeros, self.features).astype(self.dtype)


def matmul(x: Tensor, kernel: Tensor, inputs: int = 1) -> Tensor:
    """Sums over the last `inputs` axes of `x` and the first of the kernel."""
    # JAX sums axes in their letters' order, and a CPU copies operands that have another.
    batch, letters = x.ndim - inputs, string.ascii_lowercase
    kernel_axes = letters[batch : batch + kernel.ndim]
    equation = f"{letters[: x.ndim]},{kernel_axes}->{letters[:batch]}{kernel_axes[inputs:]}"
    device = jax.sharding.get_abstract_mesh().abstract_device
    einsum = _cpu_einsum if device and device.device_kind == "cpu" else jnp.einsum
    return einsum(equation, x, kernel)


# JAX computes a kernel's gradient transposed and then transposes it, which XLA runs at half speed
# on a CPU. A custom gradient rules out forward-mode derivatives, so only a mesh of CPUs gets it.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cpu_einsum(equation: str, x: Tensor, kernel: Tensor) -> Tensor:
    return jnp.einsum(equation, x, kernel)


def _forward(equation: str, x: Tensor, kernel: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    return jnp.einsum(equation, x, kernel), (x, kernel)


def _backward(equation: str, saved: tuple[Tensor, Tensor], dy: Tensor) -> tuple[Tensor, Tensor]:
    (x, kernel), (i, k, o) = saved, equation.replace("->", ",").split(",")
    # Not inlined: fused with the computation of x, its transpose takes ten times as long.
    # But a call must hold no collective. XLA's CPU runtime does not order those in a call against
    # the others, so devices could start them in different orders and wait for each other forever.
    is_one_device = jax.sharding.get_abstract_mesh().size == 1
    with set_xla_metadata(inlineable="false") if is_one_device else contextlib.nullcontext():
        dkernel = _jitted_einsum(f"{i},{o}->{k}", x, dy)
    return jnp.einsum(f"{o},{k}->{i}", dy, kernel), dkernel


_jitted_einsum = jax.jit(jnp.einsum, static_argnums=0)
_cpu_einsum.defvjp(_forward, _backward)
