"""Watching a run: that it stays finite, how fast it goes, and showing both."""

import contextlib
import datetime
import logging
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

import jax
import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from bert_jax.checkpoints.writer import CheckpointWriter
from bert_jax.config.curriculum import Phase
from bert_jax.errors import Diverged
from bert_jax.parallel import hosts
from bert_jax.tasks.scores import Scores
from bert_jax.tasks.task import Task
from bert_jax.training.flops import flops_per_step
from bert_jax.training.metrics import MetricsWriter
from bert_jax.training.step import Metrics

log = logging.getLogger(__name__)

_PROFILED_STEPS = 5


class Monitor:
    """Metrics stay on the devices until `settle`, so the host does not wait between log steps."""

    def __init__(
        self,
        phases: list[Phase],
        task: Task,
        step: int,
        writer: MetricsWriter | None,  # on the leader alone
        profile_at: int | None,
        peak_flops: float | None,  # of all the devices, if they are known
        checkpoints: CheckpointWriter,
    ) -> None:
        self._flops = {
            phase: flops_per_step(task.objective, task.config, phase) for phase in phases
        }
        self._positions = {phase: task.objective.tokens_per_step(phase) for phase in phases}
        self._scored_on, self._progress = task.scored_on, task.progress
        self._writer, self._profile_at, self._peak = writer, profile_at, peak_flops
        self._step, self._last_step = step, phases[-1].stop
        self._checkpoints, self._uniform = checkpoints, task.objective.uniform_loss()
        self._has_warned = False
        self._pending: list[Metrics] = []
        self._latest: dict[str, float] = {}
        self._profile = contextlib.ExitStack()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        hidden = not (is_watched and hosts.is_leader())
        self._bar = tqdm.tqdm(
            total=self._last_step, initial=self._step, unit="step", disable=hidden
        )
        loggers = [own for own in (logging.root, logging.getLogger("bert_jax")) if own.handlers]
        with self._bar, logging_redirect_tqdm([] if hidden else loggers), self._profile:
            self._restart_clock()
            self._start_or_stop_profile()
            yield

    def add(self, metrics: Metrics) -> None:
        self._pending.append(metrics)
        self._step += 1
        self._bar.update()
        self._start_or_stop_profile()

    def settle(self, phase: Phase) -> None:
        """Waits for the steps so far, and raises Diverged at the first that was not finite."""
        pending, self._pending = jax.device_get(self._pending), []
        health = self._checkpoints.health
        for step, metrics in enumerate(pending, self._step - len(pending) + 1):
            self._latest = {name: float(value) for name, value in metrics.items()}
            if not all(map(math.isfinite, self._latest.values())):
                raise Diverged(
                    f"The run diverged at step {step}: the loss is {self._latest['loss']:.4g} and "
                    f"the gradient norm {self._latest['grad_norm']:.4g}. Nothing from that step "
                    f"on was saved. {self._checkpoints.way_back()}"
                )
            health.observe(self._latest["loss"], step == phase.start + 1, self._uniform)
            self._tokens += self._latest.pop("tokens")
            self._work += self._flops[phase]
        self._settled_at = time.monotonic()
        if not (health.is_healthy or self._has_warned):
            log.warning(
                f"At step {self._step:,} the loss is {self._latest['loss']:.4g}, far above its "
                f"best of {health.best:.4g}. {self._checkpoints.way_back()}"
            )
        self._has_warned = not health.is_healthy

    def report(self, phase: Phase, scores: Scores) -> None:
        """Writes the row of the step just settled."""
        seconds = self._settled_at - self._started_at
        left = _total(self._flops, self._last_step) - _total(self._flops, self._step)
        row: dict[str, Any] = {
            "step": self._step,
            **self._latest,
            "learning_rate": phase.schedule.learning_rate(self._step - 1),
            "seq_length": phase.seq_length,
            "tokens": _total(self._positions, self._step),
            "flops": _total(self._flops, self._step),
            **self._progress(self._step),
            "tokens_per_second": self._tokens / seconds,
            "flops_per_second": self._work / seconds,
            **({"mfu": self._work / seconds / self._peak} if self._peak else {}),
            "seconds_left": left * seconds / self._work,
        }
        self._show(row)  # On every host: the leader need not be gcloud's worker 0.
        self._write(row, scores)

    def report_start(self, scores: Scores) -> None:
        self._write({"step": 0, "tokens": 0, "flops": 0}, scores)

    def _write(self, row: dict[str, Any], scores: Scores) -> None:
        if self._writer:
            self._writer.write(row | {f"{self._scored_on}_{k}": x for k, x in scores.items()})
        if known := [f"{k} {round(v, 3)}" for k, v in scores.items() if v is not None]:
            log.info(f"On {self._scored_on} at step {self._step:,}: {', '.join(known)}")
        self._restart_clock()

    def _show(self, row: dict[str, Any]) -> None:
        teraflops = row["flops_per_second"] / 1e12
        status = (
            f"loss {row['loss']:.3f}, length {row['seq_length']}, "
            f"{row['tokens_per_second']:,.0f} tokens/s, {teraflops:.3g} TFLOP/s"
        ) + (f", MFU {row['mfu']:.1%}" if "mfu" in row else "")
        self._bar.set_postfix_str(status)
        if self._bar.disable:
            left = datetime.timedelta(seconds=round(row["seconds_left"]))
            log.info(f"Step {self._step:,} of {self._last_step:,}: {status}, about {left} left")

    def _restart_clock(self) -> None:
        self._started_at, self._tokens, self._work = time.monotonic(), 0.0, 0.0

    def _start_or_stop_profile(self) -> None:
        if self._profile_at is None or self._writer is None:
            return
        if self._step + 1 == self._profile_at:
            jax.block_until_ready(self._pending)
            self._profile.enter_context(jax.profiler.trace(self._writer.tensorboard))
        elif self._step + 1 == self._profile_at + _PROFILED_STEPS:
            jax.block_until_ready(self._pending)
            self._profile.close()


def _total(per_step: dict[Phase, float], steps: int) -> float:
    """Over the run's first `steps`."""
    return sum(x * max(0, min(phase.stop, steps) - phase.start) for phase, x in per_step.items())
