"""Saving a run's checkpoints, so that no failure after a step can cost that step's weights.

A checkpoint is first written with the mark `pending`. Once the step's callbacks have run, it is
completed with their scores, and only then are older steps deleted. A run that resumes from a
pending checkpoint runs that step's callbacks again.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, Self

from bert_jax.checkpoints.writer import CheckpointWriter
from bert_jax.config.curriculum import Phase
from bert_jax.config.registry import read
from bert_jax.parallel import hosts
from bert_jax.tasks.stage import Stage
from bert_jax.training.step import TrainState
from bert_jax.training.workdir.retention import Retention
from bert_jax.training.workdir.start import Start


class Saver:
    """Every host makes every call."""

    def __init__(self, start: Start, stage: Stage, trained_length: int) -> None:
        self._start, self._stage, self._trained_length = start, stage, trained_length
        self.retention, self._steps = read(Retention, stage.config), start.workdir.steps()
        self._protected = self.retention.protected_steps(start.workdir)
        self.writer = CheckpointWriter(
            start.workdir.checkpoints, stage.config, stage.tokenizer, stage.labels
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        self.writer.close()
        if error_type is None:
            hosts.exchange(None)  # The others read what the leader has just completed.

    def has_saved(self, step: int) -> bool:
        return step in self._steps

    def restore(self, shapes: TrainState) -> TrainState:
        return TrainState(*self.writer.restore(self._start.step, shapes))

    def trained_length(self, step: int) -> int:
        """The longest input that the weights of `step` have been trained on."""
        phases = (p for p in self._stage.phases if self._start.step < p.stop and p.start < step)
        return max(self._trained_length, *(phase.seq_length for phase in phases), 0)

    def save(self, step: int, phase: Phase, state: TrainState, facts: Mapping[str, Any]) -> None:
        """Starts to write a pending checkpoint. `facts` go into its description."""
        self._start.workdir.check_lock()
        position = self._stage.position(step)
        description = {
            "fingerprints": dict(self._start.provenance.fingerprints),
            "trained_length": self.trained_length(step),
            "kept": self.retention.kept_for_good(self._steps, self._protected),
            "phase": phase.index,
            "position": position and dataclasses.asdict(position),
        }
        self.writer.save(step, state, description | dict(facts))
        self._steps.append(step)

    def complete(self, step: int, facts: Mapping[str, Any], wanted: Collection[int]) -> None:
        """Adds the last `facts`, and deletes the steps that have expired and are not `wanted`."""
        expired = self.retention.expired(self._steps, {*self._protected, *wanted})
        self._steps = [kept for kept in self._steps if kept not in expired]
        self.writer.complete(step, facts, expired)
