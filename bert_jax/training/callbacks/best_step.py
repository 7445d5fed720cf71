"""Keeping a fine-tuning run's best step, and stopping once the scores no longer rise."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from bert_jax.checkpoints import store
from bert_jax.config.kinds import COUNT, NAME
from bert_jax.config.registry import read
from bert_jax.config.schema import FINETUNING, Scope, key, settings
from bert_jax.training.callbacks.base import Callback, Run

log = logging.getLogger(__name__)


@settings("eval", read_in=FINETUNING)
class BestSettings:
    metric: str | None = key(
        None, NAME, "The dev score that chooses the best step. None: the task's.", scope=Scope.STATE
    )
    patience: int | None = key(None, COUNT, "Stop after this many evaluations without a gain.")


class BestStep(Callback):
    """Of steps with the same score, the latest is the best. Patience counts from the first."""

    def on_start(self, run: Run) -> None:
        workdir, self._patience = run.start.workdir, read(BestSettings, run.config).patience
        self._step = store.best_step(workdir.checkpoints)
        scores = workdir.description(self._step)["scores"] if self._step else {}
        merit = store.merit(scores, run.stage.best_by)
        self._merit = -math.inf if merit is None else merit
        self._gained_at = run.resumed.get("gained_at") or self._step

    def after_step(self, run: Run) -> None:
        if (merit := store.merit(run.scores, run.stage.best_by)) is None:
            return
        if merit >= self._merit:
            self._gained_at = run.step if merit > self._merit else self._gained_at
            self._merit, self._step = merit, run.step
            run.start.workdir.write_analysis(run.step, run.stage.analysis)
            run.save()
        waited = (run.step - self._gained_at) / run.config.eval.every
        if self._patience and waited >= self._patience and not run.is_over:
            log.info(f"Stopping: no gain since step {self._gained_at:,}.")
            run.stop()

    def on_save(self, run: Run) -> Mapping[str, Any]:
        return {"best_by": run.stage.best_by, "best_step": self._step, "gained_at": self._gained_at}
