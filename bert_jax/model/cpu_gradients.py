"""`einsum` and `stack`, with gradients in a form that XLA's CPU backend handles better.

A custom gradient rules out forward-mode derivatives, so only a mesh of CPUs gets these.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Float

Tensor = Float[Array, "..."]


def einsum(equation: str, x: Tensor, kernel: Tensor) -> Tensor:
    """JAX would compute the kernel's gradient transposed, which runs at half speed on a CPU."""
    return (_einsum if _is_on_cpus() else jnp.einsum)(equation, x, kernel)


def stack(arrays: Sequence[Tensor]) -> Tensor:
    """XLA would fuse each slice of the gradient into the optimizer, and compile that for each."""
    return (_stack if _is_on_cpus() else jnp.stack)(list(arrays))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _einsum(equation: str, x: Tensor, kernel: Tensor) -> Tensor:
    return jnp.einsum(equation, x, kernel)


def _einsum_backward(equation: str, saved: tuple[Tensor, Tensor], dy: Tensor) -> tuple[Tensor, ...]:
    (x, kernel), (i, k, o) = saved, equation.replace("->", ",").split(",")
    with _unfused():  # Fused with the computation of x, its transpose takes ten times as long.
        dkernel = _jitted_einsum(f"{i},{o}->{k}", x, dy)
    return jnp.einsum(f"{o},{k}->{i}", dy, kernel), dkernel


def _stack_backward(_: None, dy: Tensor) -> tuple[list[Tensor]]:
    indices = [jax.lax.optimization_barrier(jnp.int32(index)) for index in range(len(dy))]
    with _unfused():
        return ([_jitted_index(dy, index, keepdims=False) for index in indices],)


_jitted_einsum = jax.jit(jnp.einsum, static_argnums=0)
_jitted_index = jax.jit(jax.lax.dynamic_index_in_dim, static_argnames="keepdims")
_einsum.defvjp(lambda equation, *xs: (jnp.einsum(equation, *xs), xs), _einsum_backward)
_stack = jax.custom_vjp(lambda arrays: jnp.stack(arrays))
_stack.defvjp(lambda arrays: (jnp.stack(arrays), None), _stack_backward)


def _is_on_cpus() -> bool:
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device is not None and device.device_kind == "cpu"


def _unfused() -> Any:
    """A context in which jitted functions stay calls, if there is one device.

    A call must hold no collective. XLA's CPU runtime does not order those in a call against the
    others, so devices could start them in different orders and wait for each other forever.
    """
    is_one_device = jax.sharding.get_abstract_mesh().size == 1
    return set_xla_metadata(inlineable="false") if is_one_device else contextlib.nullcontext()
