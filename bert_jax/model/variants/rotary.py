"""Rotary positions (Su et al., 2021), on the two halves of a head."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


def rotate(
    x: Float[Array, "b s n d"], positions: Int[Array, "b s"], base: float
) -> Float[Array, "b s n d"]:
    """Turns features i and i + d/2 together, by the position times base^(-2i/d)."""
    half = x.shape[-1] // 2
    # Rounded as transformers rounds them, since a far position multiplies any difference.
    frequencies = 1 / (base ** (np.arange(half) / half)).astype(np.float32)
    angles = positions[:, :, None, None] * jnp.asarray(frequencies)
    cos, sin, first, second = jnp.cos(angles), jnp.sin(angles), x[..., :half], x[..., half:]
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(turned, axis=-1).astype(x.dtype)
