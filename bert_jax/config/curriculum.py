"""The phases of a run: where each starts, and the shape and schedule that it trains with."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from bert_jax.config.kinds import (
    COUNT,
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
    """A key that sets `name` for each phase. None, for a phase or for all, leaves it as it is."""
    restarts = "; starts a new schedule" if name.removeprefix("train.") in _SCHEDULE_KEYS else ""
    return key(None, each_phase(kind), f"Its own `{name}`{restarts}.", scope=scope, shadows=name)


@settings("curriculum")
class Curriculum:
    seq_lengths: tuple[int, ...] = key(
        (128, 512), each_phase(LENGTH, required=True), "Each phase's row length."
    )
    fractions: tuple[float, ...] = key(
        (0.9, 0.1), each_phase(FRACTION, required=True), "Its fraction of the steps."
    )
    batch_sizes: tuple | None = per_phase("train.batch_size", COUNT)
    accumulations: tuple | None = per_phase("train.accumulation", COUNT, Scope.RESUMABLE)
    remats: tuple | None = per_phase("train.remat", SWITCH, Scope.RESUMABLE)
    learning_rates: tuple | None = per_phase("train.learning_rate", POSITIVE)
    warmups: tuple | None = per_phase("train.warmup", WARMUP)
    decays: tuple | None = per_phase("train.decay", PART)

    def bounds(self, steps: int, begun: Sequence[int] = (), done: int = 0) -> list[int]:
        """Where each phase starts, and where the last ends.

        After `done` steps, the phases that have `begun` keep their starts, whatever `steps` is now.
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
    rotary_bases: tuple | None = per_phase("model.rotary_base", POSITIVE)
    weights: tuple | None = per_phase("data.weights", WEIGHTS)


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
    masking_rate: float | None = None  # None: the run's
    rotary_base: float | None = None


def phases_of(config: Config, begun: Sequence[int] = (), done: int = 0) -> list[Phase]:
    """The config's phases that have at least one step. See `Curriculum.bounds` for the rest."""
    curriculum, steps = read(Curriculum, config), value_at(config, "train.steps")
    curriculum.check(pretraining := read(PretrainingCurriculum, config))
    if steps is None:
        raise InputError("Set train.steps. Only fine-tuning can count in epochs.")
    count = len(curriculum.seq_lengths)
    bounds = curriculum.bounds(steps, begun, done)
    own = [_overrides(config, index) for index in range(count)]
    # A schedule runs on until a phase brings one of its own.
    restarts = [i for i in range(1, count) if any(f"train.{k}" in own[i] for k in _SCHEDULE_KEYS)]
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
                )
            )
    return [phase for phase in phases if phase.stop > phase.start]


def phase_config(config: Config, index: int) -> ConfigDict:
    """The config as one phase sees it, with the phase's own values in place."""
    result = ConfigDict(type_safe=False)
    own = {
        name: value_at(config, source)[index] for name, source in _overrides(config, index).items()
    }
    for name, value in (flatten(config) | own).items():
        assign(result, name, value)
    return result


def begun_phases(config: Config, step: int) -> list[int]:
    """The starts of the phases that a run has begun by `step`, if its length never changed."""
    # Not through `phases_of`: opening a model must not need the code of its schedule.
    starts = read(Curriculum, config).bounds(value_at(config, "train.steps"))[:-1] if step else []
    return [start for start in starts if start < step]


def key_of(config: Config, name: str, phase: Phase) -> str:
    """The config key from which a phase takes `train.NAME`, for messages."""
    return _overrides(config, phase.index).get(f"train.{name}", f"train.{name}")


def check_lengths(config: Config, max_positions: int) -> None:
    if (longest := max(read(Curriculum, config).seq_lengths)) > max_positions:
        raise InputError(
            f"curriculum.seq_lengths reaches {longest}, but model.max_positions is {max_positions}."
        )


def _overrides(config: Config, index: int) -> dict[str, str]:
    """Each key that a phase sets for itself, and the `curriculum` key that does so."""
    return {
        key.shadows: name
        for name, key in all_keys().items()
        if name.startswith("curriculum.") and key.shadows
        if (values := value_at(config, name)) and values[index] is not None
    }


def _schedule(train: Training, start: int, stop: int) -> Schedule:
    warmup_steps = round(train.warmup * (stop - start) if train.warmup < 1 else train.warmup)
    return Schedule(start, stop, train.learning_rate, warmup_steps, train.decay)
