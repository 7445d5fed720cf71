"""Learning-rate schedules: a linear warm-up, and a decay that `train.decay` names."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax

from bert_jax.config.kinds import FRACTION
from bert_jax.config.registry import Part, Slot, register
from bert_jax.config.schema import key


@dataclasses.dataclass(frozen=True)
class Decay:
    """Override `factor` for another curve after the warm-up, or `schedule` for any of optax's."""

    slot: ClassVar = Slot("train.decay", "train", per_phase_key="curriculum.decays")

    def factor(self, remaining: float) -> float:
        """The rate over its peak, as the remaining fraction of the decay falls from 1 to 0."""
        raise NotImplementedError

    def schedule(self, peak: float, warmup_steps: int, steps: int) -> Callable[[int], Any]:
        """From the number of finished steps to the next one's rate, as an `optax.Schedule`."""

        def rate(done: int) -> float:
            if done < warmup_steps:
                return peak * done / warmup_steps
            return peak * self.factor((steps - done) / (steps - warmup_steps))

        return rate


@register("linear")
class Linear(Decay):
    def factor(self, remaining: float) -> float:
        return remaining


@register("cosine")
class Cosine(Decay):
    def factor(self, remaining: float) -> float:
        return (1 - math.cos(math.pi * remaining)) / 2


@register("sqrt")
class SquareRoot(Decay):
    def factor(self, remaining: float) -> float:
        return math.sqrt(remaining)


@register("constant")
class Constant(Decay):
    def factor(self, remaining: float) -> float:
        return 1.0


@register("wsd")
class WarmupStableDecay(Decay):
    """The rate stays at its peak, and then falls as 1 - sqrt(t)."""

    fraction: float = key(0.2, FRACTION, "The part of the steps after the warm-up that decays.")

    def factor(self, remaining: float) -> float:
        return 1.0 if remaining >= self.fraction else 1 - math.sqrt(1 - remaining / self.fraction)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A rise to `peak` and a decay, over the steps from `start` up to `stop`."""

    start: int
    stop: int
    peak: float
    warmup_steps: int
    decay: Part

    def learning_rate(self, step: int) -> float:
        """The rate of the update that follows `step` finished ones."""
        # An optax schedule computes with JAX, and must not queue behind the training steps.
        with jax.default_device("cpu"):
            return float(self._rate(step - self.start))

    @functools.cached_property
    def _rate(self) -> Callable[[int], Any]:
        return self.decay().schedule(self.peak, self.warmup_steps, self.stop - self.start)
