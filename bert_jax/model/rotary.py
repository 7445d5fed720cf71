"""Rotary positions (Su et al., 2021), on the two halves of a head."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def rotate(
    x: Float[Array, "b s n d"], positions: Int[Array, "b s"], base: float
) -> Float[Array, "b s n d"]:
    """Turns features i and i + d/2 together, by the position times base^(-2i/d)."""
    half = x.shape[-1] // 2
    angles = positions[:, :, None, None] * base ** (-jnp.arange(half, dtype=jnp.float32) / half)
    cos, sin, first, second = jnp.cos(angles), jnp.sin(angles), x[..., :half], x[..., half:]
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(turned, axis=-1).astype(x.dtype)
