"""A dense layer over any number of axes."""

import string

from flax import linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from bert_jax.model.cpu_gradients import einsum
from bert_jax.model.weights import Axes, declared

Tensor = Float[Array, "..."]


class Dense(nn.Module):
    """A dense layer whose kernel names its axes."""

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
    return einsum(equation, x, kernel)
