"""Losses on the scores of a query's passages, of which the first is the positive.

Each returns a loss for each of n lists of k passages. `is_present` is false where a list is short.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

ListScores = Float[Array, "n k"]
Present = Bool[Array, "n k"]
EXCLUDED = -1e9  # a score that a softmax gives no weight


def softmax_losses(scores: ListScores, is_present: Present) -> Float[Array, " n"]:
    """The cross-entropy of picking the positive from its list."""
    return -_log_softmax(scores, is_present)[:, 0]


def margin_losses(
    scores: ListScores, teachers: ListScores, is_present: Present
) -> Float[Array, " n"]:
    """The mean squared error of the positive's margins over the negatives, to the teacher's."""
    errors = scores - teachers
    squares = jnp.where(is_present, errors[:, :1] - errors, 0) ** 2
    return squares.sum(axis=1) / jnp.maximum(is_present.sum(axis=1) - 1, 1)


def divergence_losses(
    scores: ListScores, teachers: ListScores, is_present: Present, temperature: float
) -> Float[Array, " n"]:
    """The KL divergence from the teacher's softmax over a list, times the squared temperature."""
    ours, theirs = (_log_softmax(x / temperature, is_present) for x in (scores, teachers))
    terms = jnp.where(is_present, jnp.exp(theirs) * (theirs - ours), 0)
    return temperature**2 * terms.sum(axis=1)


def _log_softmax(scores: ListScores, is_present: Present) -> ListScores:
    return jax.nn.log_softmax(jnp.where(is_present, scores, EXCLUDED))
