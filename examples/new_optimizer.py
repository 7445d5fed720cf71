"""A new optimizer and schedule: Lion (Chen et al., 2023, arXiv:2302.06675), with warm restarts
(Loshchilov and Hutter, 2017, arXiv:1608.03983). Both are optax's own.

    bert-jax pretrain --config=new_optimizer.py --config.data.path=CORPUS --workdir=RUN
"""

import optax
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from bert_jax.config import BELOW_ONE, COUNT
from bert_jax.configs import pretrain
from bert_jax.parts import Decay, Optimizer, key, register


@register("lion")
class Lion(Optimizer):
    beta1: float = key(0.9, BELOW_ONE, "The momentum's weight in the update, before its sign.")
    beta2: float = key(0.99, BELOW_ONE, "Decay of the momentum.")

    def transformation(
        self, learning_rate: Float[Array, ""], weights: dict
    ) -> optax.GradientTransformation:
        decays = self.decay_mask(weights)
        return optax.lion(
            learning_rate, self.beta1, self.beta2, weight_decay=self.weight_decay, mask=decays
        )


@register("restarts")
class WarmRestarts(Decay):
    cycles: int = key(3, COUNT, "How many times the rate falls from its peak.")

    def schedule(self, peak: float, warmup_steps: int, steps: int) -> optax.Schedule:
        length = max(1, -(-(steps - warmup_steps) // self.cycles))
        cycles = [optax.cosine_decay_schedule(peak, length)] * self.cycles
        starts = [warmup_steps + length * cycle for cycle in range(self.cycles)]
        return optax.join_schedules([optax.linear_schedule(0, peak, warmup_steps), *cycles], starts)


def get_config(variant: str = "demo") -> ConfigDict:
    config = pretrain.get_config(variant)
    config.optimizer.name, config.train.decay = "lion", "restarts"
    # Lion's updates are larger than Adam's. Its authors lower the rate and raise the decay alike.
    config.train.learning_rate /= 4
    config.optimizer.weight_decay *= 4
    return config
