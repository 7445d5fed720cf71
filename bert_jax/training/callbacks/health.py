"""Telling a run that has blown up from a noisy one, so that its last sound checkpoint is kept."""

import collections
import dataclasses
import logging
import math
import statistics
from collections.abc import Mapping
from typing import Any

from bert_jax.errors import Diverged
from bert_jax.training.callbacks.base import Callback, Run
from bert_jax.training.workdir import Workdir

log = logging.getLogger(__name__)

_STEPS_IN_A_MEDIAN = 9
_ONE_BAD_BATCH = 3  # A single step may be this many times above the limit.
_NO_BATCH_IS_THIS_BAD = 100


@dataclasses.dataclass
class Health:
    """How the loss compares with its past. Each checkpoint stores it."""

    untrained: float | None = None  # the loss of a uniform guess, or the first if that is higher
    best: float | None = None  # in this phase, of the medians
    is_healthy: bool = True
    last_healthy: int = 0  # checkpoint
    is_worse_than_untrained: bool = False

    def __post_init__(self) -> None:
        self._recent: collections.deque[float] = collections.deque(maxlen=_STEPS_IN_A_MEDIAN)

    def observe(self, loss: float, opens_phase: bool, uniform: float | None) -> None:
        if self.untrained is None:
            # An older run may be resumed after it blew up, and its first loss is then no guide.
            self.untrained = max(uniform or loss, loss if opens_phase else 0)
        if self.best is None or opens_phase:  # New lengths or data may rightly cost more.
            self.best = self.untrained
            self._recent.clear()
        self._recent.append(loss)
        median = statistics.median_low(self._recent)
        limit = min(self.best + abs(self.best) / 2 + 1, self._far_above_untrained())
        if loss > _ONE_BAD_BATCH * max(limit, self._far_above_untrained()):
            self.is_healthy = False
        elif len(self._recent) == _STEPS_IN_A_MEDIAN:
            self.is_healthy, self.best = median <= limit, min(self.best, median)
        level = max(median, loss / _NO_BATCH_IS_THIS_BAD)
        self.is_worse_than_untrained = not self.is_healthy and level > self._far_above_untrained()

    def _far_above_untrained(self) -> float:
        untrained = self.untrained or 0
        return untrained + max(abs(untrained) / 4, 0.5)


class HealthCheck(Callback):
    """Ends a run whose metrics are not finite, and warns of a loss that is far above its best."""

    def on_start(self, run: Run) -> None:
        # A checkpoint from before health was stored counts as healthy.
        self._health = Health(**run.resumed.get("health") or {"last_healthy": run.step})
        self._uniform, self._has_warned = run.stage.objective.uniform_loss(), False
        self._phase_starts = {phase.start + 1 for phase in run.stage.phases}

    def on_metrics(self, run: Run, step: int, metrics: Mapping[str, float]) -> None:
        if not all(map(math.isfinite, metrics.values())):
            raise Diverged(
                f"The run diverged at step {step}: the loss is {metrics['loss']:.4g} and the "
                f"gradient norm {metrics['grad_norm']:.4g}. Nothing from that step on was saved. "
                + self._hint(run)
            )
        health = self._health
        health.observe(metrics["loss"], step in self._phase_starts, self._uniform)
        if step == run.step:
            if not (health.is_healthy or self._has_warned):
                log.warning(
                    f"At step {step:,} the loss is {metrics['loss']:.4g}, far above its best of "
                    f"{health.best:.4g}. {self._hint(run)}"
                )
            self._has_warned = not health.is_healthy

    def on_save(self, run: Run) -> Mapping[str, Any]:
        if self._health.is_healthy:
            self._health.last_healthy = run.step
        return {"health": dataclasses.asdict(self._health)}

    def _hint(self, run: Run) -> str:
        run.saver.writer.wait()
        return recovery_hint(run.start.workdir, dataclasses.asdict(self._health))


def recovery_hint(workdir: Workdir, health: Mapping[str, Any]) -> str:
    """Advice for the message of a run whose loss has blown up."""
    if (step := health["last_healthy"]) not in (kept := workdir.steps()):
        return f"The kept steps are {kept}, and none is healthy. Start anew at a lower rate."
    return (
        f"The kept steps are {kept}. To go back to the last healthy one, pass --rewind_to={step}, "
        "and to change the rate or the seed too, --accept_changes. The later steps are set aside."
    )
