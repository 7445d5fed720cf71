"""A dense layer, written as an einsum."""

import functools
import string

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import DTypeLike
from jaxtyping import Array, Float

Tensor = Float[Array, "..."]
_STAY_SPLIT = {"n": "heads", "f": "feed_forward"}


class Dense(nn.Module):
    """The kernel's axes are those that are summed over, and then the output's last."""

    equation: str  # as in "bsh,hnd->bsnd"
    shape: tuple[int, ...]  # of the kernel
    init_scale: float
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Tensor) -> Tensor:
        _, kernel_axes, output_axes = _axes(self.equation)
        summed = len(set(kernel_axes) - set(output_axes))
        kernel = self.param("kernel", nn.initializers.truncated_normal(self.init_scale), self.shape)
        bias = self.param("bias", nn.initializers.zeros, self.shape[summed:])
        # Gathered whole along h, once narrowed. Else a TPU cuts the product into a slower loop.
        axes = tuple(_STAY_SPLIT.get(letter) for letter in kernel_axes)
        kernel = nn.with_logical_constraint(kernel.astype(self.dtype), axes)
        return project(self.equation, x.astype(self.dtype), kernel) + bias.astype(self.dtype)


def project(equation: str, x: Tensor, kernel: Tensor) -> Tensor:
    device = jax.sharding.get_abstract_mesh().abstract_device
    if not device or device.device_kind != "cpu":
        return jnp.einsum(equation, x, kernel)
    return _cpu_einsum(_alphabetical(equation), x, kernel)


def _alphabetical(equation: str) -> str:
    """JAX sums axes in their letters' order, and a CPU copies operands that have another."""
    letters = "".join(dict.fromkeys(filter(str.isalpha, equation)))
    return equation.translate(str.maketrans(letters, string.ascii_letters[: len(letters)]))


# JAX makes a kernel's gradient transposed and then turns it round, which XLA runs at half speed on
# a CPU. A custom gradient rules out forward-mode derivatives, so only a mesh of CPUs gets it.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cpu_einsum(equation: str, x: Tensor, kernel: Tensor) -> Tensor:
    return jnp.einsum(equation, x, kernel)


def _forward(equation: str, x: Tensor, kernel: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    return jnp.einsum(equation, x, kernel), (x, kernel)


def _backward(equation: str, saved: tuple[Tensor, Tensor], dy: Tensor) -> tuple[Tensor, Tensor]:
    (x, kernel), (i, k, o) = saved, _axes(equation)
    # Kept apart, since transposing x takes ten times as long once it is fused with making x.
    with set_xla_metadata(inlineable="false"):
        dkernel = _apart(f"{i},{o}->{k}", x, dy)
    return jnp.einsum(f"{o},{k}->{i}", dy, kernel), dkernel


_apart = jax.jit(jnp.einsum, static_argnums=0)
_cpu_einsum.defvjp(_forward, _backward)


def _axes(equation: str) -> list[str]:
    return equation.replace("->", ",").split(",")
