"""Learning-rate schedules: a linear warm-up, then the decay that `train.decay` names.

These are optax's curves, computed on the host in Python floats. Optax computes in float32, where
the last 76 steps of a million-step cosine decay have a rate of exactly 0.
"""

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
    """A schedule's shape. Override `factor` for the curve after warm-up, or `schedule` for all."""

    slot: ClassVar = Slot("train.decay", "train", per_phase_key="curriculum.decays")

    def factor(self, remaining: float) -> float:
        """Returns the rate as a fraction of its peak. `remaining` falls from 1 to 0."""
        raise NotImplementedError

    def schedule(self, peak: float, warmup_steps: int, steps: int) -> Callable[[int], Any]:
        """Returns a function from the step to its rate. Any `optax.Schedule` will do."""

        def rate(step: int) -> float:
            if step < warmup_steps:
                return peak * step / warmup_steps
            return peak * self.factor((steps - step) / (steps - warmup_steps))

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
    """A warm-up to `peak` and a decay, over the steps from `start` up to `stop`."""

    start: int
    stop: int
    peak: float
    warmup_steps: int
    decay: Part

    def learning_rate(self, step: int) -> float:
        """Returns the rate of an update. The run's first update is step 0."""
        # A user's optax schedule runs on JAX, and must not wait for the accelerator.
        with jax.default_device("cpu"):
            return float(self._rate(step - self.start))

    @functools.cached_property
    def _rate(self) -> Callable[[int], Any]:
        return self.decay().schedule(self.peak, self.warmup_steps, self.stop - self.start)
