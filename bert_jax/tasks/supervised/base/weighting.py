"""Class weights and label smoothing, as PyTorch's losses define them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from bert_jax.config.kinds import BELOW_ONE, POSITIVE, tuple_of
from bert_jax.config.schema import FINETUNING, key, settings
from bert_jax.errors import InputError
from bert_jax.tasks.objectives.masked_lm import cross_entropy_sums
from bert_jax.tasks.objectives.objective import Scalar

BALANCED = "balanced"
_WEIGHTS = dataclasses.replace(
    tuple_of(POSITIVE, "numbers above 0, or balanced"), words=(BALANCED,)
)


@settings("data", read_in=FINETUNING)
class Weighting:
    class_weights: tuple[float, ...] | str | None = key(
        None, _WEIGHTS, "On each label's examples, in the labels' order. `balanced`: by rarity."
    )
    label_smoothing: float = key(
        0.0, BELOW_ONE, "The share of a label that is spread over all classes.", section="train"
    )

    def for_labels(self, labels: Sequence[str], balanced: Callable[[], np.ndarray]) -> Self:
        """Returns a copy whose class weights are a number for each label, or None."""
        if (weights := self.class_weights) == BALANCED:
            weights = tuple(balanced().tolist())
        if weights is not None and len(weights) != len(labels):
            raise InputError(
                f"data.class_weights has {len(weights)} numbers for the labels {', '.join(labels)}."
            )
        return dataclasses.replace(self, class_weights=weights)

    def cross_entropy(
        self,
        logits: Float[Array, "b e c"],
        labels: Int[Array, "b e"],
        weights: Shaped[Array, "b e"],
    ) -> Scalar:
        """Returns the summed loss. `count` gives the number to divide it by."""
        if self == Weighting():
            return cross_entropy_sums(logits, labels, weights)["loss"]
        classes, spread = logits.shape[-1], self.label_smoothing
        targets = (1 - spread) * jax.nn.one_hot(labels, classes) + spread / classes
        losses = -(targets * self._factors() * jax.nn.log_softmax(logits)).sum(axis=-1)
        return (losses * weights).sum()

    def count(self, labels: Int[Array, "b e"], weights: Shaped[Array, "b e"]) -> Scalar:
        factors = self._factors()[labels] if self.class_weights else 1
        return (weights * factors).sum(dtype=jnp.float32)

    def binary(
        self, logits: Float[Array, "... c"], is_on: Float[Array, "... c"]
    ) -> Float[Array, "... c"]:
        """Returns each label's loss. The class weights are on the positive examples."""
        targets = (1 - self.label_smoothing) * is_on + self.label_smoothing / 2
        positive = self._factors() * targets * jax.nn.log_sigmoid(logits)
        return -(positive + (1 - targets) * jax.nn.log_sigmoid(-logits))

    def _factors(self) -> Float[Array, " c"]:
        return jnp.array(self.class_weights or (1.0,))


def balancing(labels: Int[np.ndarray, " n"], classes: int) -> Float[np.ndarray, " c"]:
    """Returns weights that give every class the same total, as scikit-learn's `balanced` does."""
    return len(labels) / (classes * np.maximum(np.bincount(labels, minlength=classes), 1))
