"""The optimizers that `optimizer.name` chooses, each a chain of optax's transformations."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from bert_jax.config.kinds import BELOW_ONE, NON_NEGATIVE, PART, POSITIVE
from bert_jax.config.registry import Part, Slot, register
from bert_jax.config.schema import Scope, key, settings
from bert_jax.model.weights import Weights

Rate = Float[Array, ""]


@settings("optimizer", of_part=True)
class Optimizer:
    """The base class of every optimizer. Its state is whatever optax makes it."""

    slot: ClassVar = Slot("optimizer.name", "optimizer")
    weight_decay: float = key(0.01, NON_NEGATIVE, "On all but biases and norms.")

    def transformation(self, learning_rate: Rate, weights: Weights) -> optax.GradientTransformation:
        """It gets clipped gradients. `learning_rate` is the schedule's value at this step."""
        raise NotImplementedError

    def decay_mask(self, weights: Weights) -> Any:
        """For optax's `mask`: which weights decay."""
        return jax.tree.map(lambda weight: weight.decay, weights)


@settings("optimizer")
class OptimizerSettings:
    name: Part = key(
        "adamw",
        PART,
        "`adamw`, `google_adam` (without bias correction), `lamb` or [your own](extending.md).",
        scope=Scope.STATE,
    )
    clip_norm: float = key(1.0, NON_NEGATIVE, "Largest global gradient norm. 0: no limit.")

    def build(self, learning_rate: Rate, weights: Weights) -> optax.GradientTransformationExtraArgs:
        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        return optax.chain(clip, self.name().transformation(learning_rate, weights))


@register("adamw")
@settings("optimizer", of_part=True)
class AdamW(Optimizer):
    beta1: float = key(0.9, BELOW_ONE, "Decay of the gradient's running mean.")
    beta2: float = key(0.999, BELOW_ONE, "Decay of its running square.")
    epsilon: float = key(1e-6, POSITIVE, "Added to the root of the running square.")

    def transformation(self, learning_rate: Rate, weights: Weights) -> optax.GradientTransformation:
        return optax.chain(self.direction(weights), optax.scale_by_learning_rate(learning_rate))

    def direction(self, weights: Weights) -> optax.GradientTransformation:
        decay = optax.add_decayed_weights(self.weight_decay, self.decay_mask(weights))
        return optax.chain(self.scale_by_moments(), decay)

    def scale_by_moments(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(self.beta1, self.beta2, self.epsilon)


@register("google_adam")
class GoogleAdam(AdamW):
    def scale_by_moments(self) -> optax.GradientTransformation:
        adam = super().scale_by_moments()

        def update(grads: Any, state: Any, params: Any = None) -> Any:
            # Bias correction fades as the count grows, so at the largest count there is none.
            return adam.update(grads, state._replace(count=jnp.int32(2**31 - 1)), params)

        return optax.GradientTransformation(adam.init, update)


@register("lamb")
class Lamb(AdamW):
    def direction(self, weights: Weights) -> optax.GradientTransformation:
        trust = optax.masked(optax.scale_by_trust_ratio(), self.decay_mask(weights))
        return optax.chain(super().direction(weights), trust)
