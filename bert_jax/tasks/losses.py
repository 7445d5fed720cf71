"""The loss against another model's probabilities."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def soft_label_losses(
    logits: Float[Array, "... classes"], teachers: Float[Array, "... classes"], temperature: float
) -> Float[Array, "..."]:
    """KL(teacher, model) at a temperature T, times T², which keeps the gradient's size."""
    ours, theirs = (jax.nn.log_softmax(x / temperature) for x in (logits, teachers))
    return temperature**2 * (jnp.exp(theirs) * (theirs - ours)).sum(axis=-1)
