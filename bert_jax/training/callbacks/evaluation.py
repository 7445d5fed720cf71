"""Evaluation during training."""

import collections
import dataclasses
import logging
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from bert_jax.config.curriculum import Phase
from bert_jax.config.kinds import COUNT
from bert_jax.config.registry import read
from bert_jax.config.schema import Scope, key, settings
from bert_jax.data.batches import GlobalBatch
from bert_jax.data.inputs import Input
from bert_jax.evaluation.forward import head_logits, layer_means
from bert_jax.parallel.feed import replicated_scalar, to_devices
from bert_jax.tasks.objectives.objective import Objective
from bert_jax.tasks.scores import plain_scores
from bert_jax.training.callbacks.base import Callback, Run
from bert_jax.training.programs import Programs
from bert_jax.training.step import TrainState

log = logging.getLogger(__name__)


@settings("eval", Scope.RESUMABLE)
class EvaluationSettings:
    every: int | None = key(
        5_000, COUNT, "Steps between evaluations. None: a task's epoch.", optional=True
    )


class Evaluation(Callback):
    """Scores the model every `eval.every` steps, and at the end of each phase."""

    def on_start(self, run: Run) -> None:
        self._every = read(EvaluationSettings, run.config).every
        if run.step == 0 and run.stage.evaluates_at_start:
            self.evaluate(run)

    def after_step(self, run: Run) -> None:
        is_due = self._every and run.step % self._every == 0
        if is_due or run.is_over or run.step == run.phase.stop:
            self.evaluate(run)

    def evaluate(self, run: Run) -> None:
        with run.saving_on_failure():
            evaluator = MeshEvaluator(run.programs, run.state, run.step)
            run.scores = plain_scores(run.stage.evaluate(run.phase, evaluator))
        run.log({f"{run.stage.scored_on}_{name}": x for name, x in run.scores.items()})
        if known := [f"{name} {round(x, 3)}" for name, x in run.scores.items() if x is not None]:
            log.info(f"On {run.stage.scored_on} at step {run.step:,}: {', '.join(known)}")


class ScoreIfStopped(Callback):
    """A run that a callback has stopped ends with scores too, and this step may be its best."""

    def __init__(self, *callbacks: Callback) -> None:
        self._callbacks = callbacks

    def after_step(self, run: Run) -> None:
        if run.wants_to_stop and not run.scores:
            for callback in self._callbacks:
                callback.after_step(run)


@dataclasses.dataclass(frozen=True)
class MeshEvaluator:
    """Runs the current weights on the run's mesh, for a stage's `evaluate`."""

    programs: Programs
    state: TrainState
    step: int

    @property
    def mesh(self) -> Mesh:
        return self.programs.steps.mesh

    def means(
        self, objective: Objective, phase: Phase, batches: Iterable[GlobalBatch]
    ) -> dict[str, float]:
        """Sums are divided only at the end, so the means do not depend on the batch or the mesh."""
        mesh, program = self.programs.steps.mesh, self.programs.evaluate(objective, phase)
        step = replicated_scalar(np.int32(self.step), mesh)
        results = [program(self.state, to_devices(batch, mesh), step) for batch in batches]
        totals: dict[tuple[str, str], float] = collections.defaultdict(float)
        sizes: dict[str, float] = collections.defaultdict(float)
        for sums, counts in jax.device_get(results):
            for term, count in counts.items():
                sizes[term] += float(count)
                for metric, value in sums[term].items():
                    totals[term, metric] += float(value)
        return {
            f"{term}_{metric}": total / sizes[term]
            for (term, metric), total in totals.items()
            if sizes[term]
        }

    def logits(self, inputs: Sequence[Input], head: str) -> list[Float[np.ndarray, "..."]]:
        """The logits in float32, as `evaluate` and `predict` will compute them."""
        steps = self.programs.steps
        return head_logits(steps.objective.model(), self.state.params, inputs, head, steps.mesh)

    def layer_means(self, inputs: Sequence[Input]) -> dict[str, float]:
        steps = self.programs.steps
        return layer_means(steps.objective.model(), self.state.params, inputs, steps.mesh)
