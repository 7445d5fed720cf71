"""The phases of a run: where each starts, and the shape and schedule that it trains with."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from bert_jax.errors import InputError

# Each `train` key that a phase can set for itself, and the `curriculum` key that does so.
PER_PHASE_KEYS = {
    "batch_size": "batch_sizes",
    "accumulation": "accumulations",
    "remat": "remats",
    "learning_rate": "learning_rates",
    "warmup": "warmups",
    "decay": "decays",
}
_SCHEDULE_KEYS = ("learning_rate", "warmup", "decay")
# The share of the peak rate, given the share of the decay that is left.
_DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda left: left,
    "cosine": lambda left: (1 - math.cos(math.pi * left)) / 2,
    "sqrt": math.sqrt,
    "constant": lambda left: 1.0,
}


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A rise to `peak` and a fall to 0, over the steps from `start` up to `stop`."""

    start: int
    stop: int
    peak: float
    warmup_steps: int
    decay: str

    def learning_rate(self, step: int) -> float:
        """The rate of the update that follows `step` finished ones."""
        done = step - self.start
        if done < self.warmup_steps:
            return self.peak * done / self.warmup_steps
        left = (self.stop - step) / (self.stop - self.start - self.warmup_steps)
        return self.peak * _DECAYS[self.decay](left)


@dataclasses.dataclass(frozen=True)
class Phase:
    """The steps from `start` up to `stop`, counted from 0."""

    index: int
    start: int
    stop: int
    seq_length: int
    batch_size: int
    accumulation: int
    remat: bool
    schedule: Schedule


def phases_of(config: ConfigDict) -> list[Phase]:
    """The config's phases that have at least one step."""
    curriculum, steps = config.curriculum, config.train.steps
    _check(curriculum)
    if steps is None:
        raise InputError("Set train.steps. Only fine-tuning can count in epochs.")
    count = len(curriculum.seq_lengths)
    bounds = [0, *(round(steps * done) for done in itertools.accumulate(curriculum.fractions))]
    bounds[-1] = steps

    def own(name: str, index: int) -> Any:
        values = curriculum[PER_PHASE_KEYS[name]]
        return None if values is None else values[index]

    def setting(name: str, index: int) -> Any:
        return config.train[name] if own(name, index) is None else own(name, index)

    # A schedule runs on until a phase brings one of its own.
    restarts = [i for i in range(1, count) if any(own(k, i) is not None for k in _SCHEDULE_KEYS)]
    phases = []
    for first, end in itertools.pairwise([0, *restarts, count]):
        start, stop, warmup = bounds[first], bounds[end], setting("warmup", first)
        warmup_steps = round(warmup * (stop - start) if warmup < 1 else warmup)
        peak, decay = setting("learning_rate", first), setting("decay", first)
        phases += [
            Phase(
                index=index,
                start=bounds[index],
                stop=bounds[index + 1],
                seq_length=curriculum.seq_lengths[index],
                batch_size=setting("batch_size", index),
                accumulation=setting("accumulation", index),
                remat=setting("remat", index),
                schedule=Schedule(start, stop, peak, warmup_steps, decay),
            )
            for index in range(first, end)
        ]
    return [phase for phase in phases if phase.stop > phase.start]


def key_of(config: ConfigDict, name: str, phase: Phase) -> str:
    """The config key from which a phase takes a setting, for messages."""
    values = config.curriculum[PER_PHASE_KEYS[name]]
    if values is None or values[phase.index] is None:
        return f"train.{name}"
    return f"curriculum.{PER_PHASE_KEYS[name]}"


def check_lengths(config: ConfigDict, max_positions: int) -> None:
    if (longest := max(config.curriculum.seq_lengths)) > max_positions:
        raise InputError(
            f"curriculum.seq_lengths reaches {longest}, but model.max_positions is {max_positions}."
        )


def _check(curriculum: ConfigDict) -> None:
    count = len(curriculum.seq_lengths)
    for name, values in curriculum.items():
        if values is not None and len(values) != count:
            raise InputError(
                f"curriculum.{name} is {values}, but curriculum.seq_lengths is "
                f"{curriculum.seq_lengths}. Give one value for each phase."
            )
    if not math.isclose(sum(curriculum.fractions), 1, abs_tol=1e-6):
        raise InputError(f"curriculum.fractions must add up to 1, not {curriculum.fractions}.")
