"""The phases of a run, each with its steps, batch shape and learning-rate schedule."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from bert_jax.config.kinds import (
    COUNT,
    DIRECTION,
    FRACTION,
    LENGTH,
    PART,
    POSITIVE,
    SWITCH,
    WARMUP,
    WEIGHTS,
    Kind,
    each_phase,
)
from bert_jax.config.registry import Part, read
from bert_jax.config.schedules import Schedule
from bert_jax.config.schema import (
    PRETRAINING,
    Config,
    Scope,
    all_keys,
    assign,
    flatten,
    key,
    settings,
    value_at,
)
from bert_jax.errors import InputError

_SCHEDULE_KEYS = ("learning_rate", "warmup", "decay")


@settings("train")
class Training:
    steps: int | None = key(
        1_000_000,
        COUNT,
        "Optimizer steps over all phases. None: from the epochs.",
        optional=True,
        shadows="train.epochs",
    )
    batch_size: int = key(256, COUNT, "Examples in a step, or rows with `data.pack`. Global.")
    learning_rate: float = key(1e-4, POSITIVE, "The peak rate.")
    warmup: float = key(10_000.0, WARMUP, "Steps up to the peak; below 1, a fraction of the steps.")
    decay: Part = key("linear", PART, "How the rate falls after the warm-up.")
    accumulation: int = key(
        1, COUNT, "Micro-batches that a step is split into.", scope=Scope.RESUMABLE
    )
    remat: bool = key(
        False, SWITCH, "Recompute each layer in the backward pass.", scope=Scope.RESUMABLE
    )


def per_phase(name: str, kind: Kind, scope: Scope = Scope.RUN) -> Any:
    """Declares a key that overrides the key `name` in each phase whose value is not None."""
    restarts = "; starts a new schedule" if name.removeprefix("train.") in _SCHEDULE_KEYS else ""
    return key(
        None, each_phase(kind), f"Each phase's `{name}`{restarts}.", scope=scope, shadows=name
    )


@settings("curriculum")
class Curriculum:
    seq_lengths: tuple[int, ...] = key(
        (128, 512), each_phase(LENGTH, required=True), "Each phase's row length."
    )
    fractions: tuple[float, ...] = key(
        (0.9, 0.1), each_phase(FRACTION, required=True), "Each phase's fraction of the steps."
    )
    batch_sizes: tuple | None = per_phase("train.batch_size", COUNT)
    accumulations: tuple | None = per_phase("train.accumulation", COUNT, Scope.RESUMABLE)
    remats: tuple | None = per_phase("train.remat", SWITCH, Scope.RESUMABLE)
    learning_rates: tuple | None = per_phase("train.learning_rate", POSITIVE)
    warmups: tuple | None = per_phase("train.warmup", WARMUP)
    decays: tuple | None = per_phase("train.decay", PART)

    def bounds(self, steps: int, begun: Sequence[int] = (), done: int = 0) -> list[int]:
        """Returns the first step of each phase, followed by the total number of steps.

        A run that resumes after `done` steps passes the starts of the phases that it has `begun`.
        Those stay fixed, even if `steps` has changed.
        """
        planned = [0, *(round(steps * x) for x in itertools.accumulate(self.fractions[:-1]))]
        later = (max(start, done) for start in planned[len(begun) :])
        return [*begun[: len(planned)], *later, steps]

    def check(self, others: "PretrainingCurriculum") -> None:
        for name, values in (vars(self) | vars(others)).items():
            if values is not None and len(values) != len(self.seq_lengths):
                raise InputError(
                    f"curriculum.{name} is {values}, but curriculum.seq_lengths is "
                    f"{self.seq_lengths}. Give one value for each phase."
                )
        if not math.isclose(sum(self.fractions), 1, abs_tol=1e-6):
            raise InputError(f"curriculum.fractions must add up to 1, not {self.fractions}.")


@settings("curriculum", read_in=PRETRAINING)
class PretrainingCurriculum:
    masking_rates: tuple | None = per_phase("masking.rate", FRACTION)
    directions: tuple | None = per_phase("model.direction", DIRECTION)
    rotary_bases: tuple | None = per_phase("model.rotary_base", POSITIVE)
    weights: tuple | None = per_phase("data.weights", WEIGHTS)


@dataclasses.dataclass(frozen=True)
class Phase:
    """The settings of the steps in `range(start, stop)`. A run's first step is 0."""

    index: int
    start: int
    stop: int
    seq_length: int
    batch_size: int
    accumulation: int
    remat: bool
    schedule: Schedule
    masking_rate: float | None = None  # None: use `masking.rate`
    rotary_base: float | None = None
    direction: str | None = None


def phases_of(config: Config, begun: Sequence[int] = (), done: int = 0) -> list[Phase]:
    """Returns the phases that have at least one step. `Curriculum.bounds` explains the options."""
    curriculum, steps = read(Curriculum, config), value_at(config, "train.steps")
    curriculum.check(pretraining := read(PretrainingCurriculum, config))
    if steps is None:
        raise InputError("Set train.steps. Only fine-tuning can count in epochs.")
    count = len(curriculum.seq_lengths)
    bounds = curriculum.bounds(steps, begun, done)
    # A schedule continues until a phase sets a learning rate, a warm-up or a decay.
    restarts = [
        index
        for index in range(1, count)
        if any(f"train.{name}" in _overrides(config, index) for name in _SCHEDULE_KEYS)
    ]
    phases = []
    for first, end in itertools.pairwise([0, *restarts, count]):
        for index in range(first, end):
            train = read(Training, phase_config(config, index))
            if index == first:
                schedule = _schedule(train, bounds[first], bounds[end])
            phases.append(
                Phase(
                    index=index,
                    start=bounds[index],
                    stop=bounds[index + 1],
                    seq_length=curriculum.seq_lengths[index],
                    batch_size=train.batch_size,
                    accumulation=train.accumulation,
                    remat=train.remat,
                    schedule=schedule,
                    masking_rate=(pretraining.masking_rates or [None] * count)[index],
                    rotary_base=(pretraining.rotary_bases or [None] * count)[index],
                    direction=(pretraining.directions or [None] * count)[index],
                )
            )
    return [phase for phase in phases if phase.stop > phase.start]


def phase_config(config: Config, index: int) -> ConfigDict:
    """Returns a copy of the config with one phase's overrides applied."""
    result = ConfigDict(type_safe=False)
    phase_values = {
        name: value_at(config, source)[index] for name, source in _overrides(config, index).items()
    }
    for name, value in (flatten(config) | phase_values).items():
        assign(result, name, value)
    return result


def begun_phases(config: Config, step: int) -> list[int]:
    """Returns the starts of the phases begun before `step`, assuming an unchanged run length."""
    # `phases_of` would need the code of a user's schedule, which opening a model must not.
    starts = read(Curriculum, config).bounds(value_at(config, "train.steps"))[:-1] if step else []
    return [start for start in starts if start < step]


def key_of(config: Config, name: str, phase: Phase) -> str:
    """Returns the key that sets `train.NAME` in this phase, for error messages."""
    return _overrides(config, phase.index).get(f"train.{name}", f"train.{name}")


def check_lengths(config: Config, max_positions: int) -> None:
    if (longest := max(read(Curriculum, config).seq_lengths)) > max_positions:
        raise InputError(
            f"curriculum.seq_lengths reaches {longest}, but model.max_positions is {max_positions}."
        )


def _overrides(config: Config, index: int) -> dict[str, str]:
    """Maps each key that a phase overrides to the `curriculum` key that overrides it."""
    return {
        key.shadows: name
        for name, key in all_keys().items()
        if name.startswith("curriculum.") and key.shadows
        if (values := value_at(config, name)) and values[index] is not None
    }


def _schedule(train: Training, start: int, stop: int) -> Schedule:
    warmup_steps = round(train.warmup * (stop - start) if train.warmup < 1 else train.warmup)
    return Schedule(start, stop, train.learning_rate, warmup_steps, train.decay)
