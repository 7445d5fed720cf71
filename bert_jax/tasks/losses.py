"""The losses that several tasks share."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from bert_jax.tasks.objectives.objective import Scalar


def cross_entropy_sums(
    logits: Float[Array, "b ... classes"], labels: Int[Array, "b p"], weights: Shaped[Array, "b p"]
) -> dict[str, Scalar]:
    """The weighted sums of the losses and of the right guesses."""
    logits = logits.reshape(*labels.shape, -1)
    # Selected by comparison: a gather is slow on TPUs and would pull a split vocabulary together.
    is_label = labels[..., None] == jnp.arange(logits.shape[-1])
    label_logits = jnp.where(is_label, logits, 0).sum(axis=-1)
    losses = jax.nn.logsumexp(logits, axis=-1) - label_logits
    is_right = label_logits > jnp.where(is_label, -jnp.inf, logits).max(axis=-1)
    return {
        "loss": (losses * weights).sum(),
        "accuracy": (is_right * weights).sum(dtype=jnp.float32),
    }


def soft_label_losses(
    logits: Float[Array, "... classes"], teachers: Float[Array, "... classes"], temperature: float
) -> Float[Array, "..."]:
    """KL(teacher, model) at a temperature T, times T², which keeps the gradient's size."""
    ours, theirs = (jax.nn.log_softmax(x / temperature) for x in (logits, teachers))
    return temperature**2 * (jnp.exp(theirs) * (theirs - ours)).sum(axis=-1)
