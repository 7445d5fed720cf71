"""Writing the rows of metrics, and showing how fast the run goes."""

import contextlib
import datetime
import logging
import sys
import time
from collections.abc import Mapping
from typing import Any

import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from bert_jax.config.curriculum import Phase
from bert_jax.config.kinds import COUNT
from bert_jax.config.registry import read
from bert_jax.config.schema import Scope, key, settings
from bert_jax.errors import InputError
from bert_jax.parallel import chips, hosts
from bert_jax.training.callbacks.base import Callback, Run
from bert_jax.training.flops import flops_per_step
from bert_jax.training.workdir.metrics import MetricsWriter

log = logging.getLogger(__name__)


@settings("train", Scope.RESUMABLE)
class LoggingSettings:
    log_every: int = key(100, COUNT, "Steps between rows of metrics.")


class Logging(Callback):
    """A row is written every `train.log_every` steps, and whenever a callback has added to it."""

    writer: MetricsWriter | None = None  # on the leader alone

    def on_start(self, run: Run) -> None:
        objective, phases = run.stage.objective, run.stage.phases
        self._every = read(LoggingSettings, run.config).log_every
        self._stack = contextlib.ExitStack()
        self._flops = {phase: flops_per_step(objective, run.config, phase) for phase in phases}
        self._positions = {phase: objective.tokens_per_step(phase) for phase in phases}
        # The steps so far may have had another length or batch size than the config now says.
        self._offsets: dict[str, float] = {}
        stored, by_config = run.resumed.get("totals", {}), self._totals(run.step)
        self._offsets = {name: total - by_config[name] for name, total in stored.items()}
        self._peak = chips.peak_flops(list(run.mesh.devices.flat))
        if hosts.is_leader():
            self.writer = MetricsWriter(run.workdir, run.start.first_step_to_log)
            self._stack.callback(self.writer.close)
        hidden = not (hosts.is_leader() and (sys.stderr.isatty() or "ipykernel" in sys.modules))
        self._bar = tqdm.tqdm(total=run.last_step, initial=run.step, unit="step", disable=hidden)
        loggers = [x for x in (logging.root, logging.getLogger("bert_jax")) if x.handlers]
        self._stack.enter_context(self._bar)
        self._stack.enter_context(logging_redirect_tqdm([] if hidden else loggers))
        if run.added and not run.step:
            self._write(run, {"step": 0, "tokens": 0, "flops": 0})
        self._restart_clock()

    def on_metrics(self, run: Run, step: int, metrics: Mapping[str, float]) -> None:
        self._steps += 1
        self._tokens += metrics["tokens"]
        self._empty_rows += metrics["empty_rows"]
        self._work += _total(self._flops, step) - _total(self._flops, step - 1)
        self._fetched_at = time.monotonic()

    def after_step(self, run: Run) -> None:
        self._bar.update(run.step - self._bar.n)
        if not (run.added or run.is_over or run.step % self._every == 0):
            return
        run.fetch_metrics()
        row: dict[str, Any] = {
            "step": run.step,
            **run.metrics,
            "learning_rate": run.phase.schedule.learning_rate(run.step - 1),
            "seq_length": run.phase.seq_length,
            **self._totals(run.step),
            **run.stage.progress(run.step),
        }
        if self._steps:
            row |= self._rates(run)
            self._show(run, row)  # On every host: the leader need not be gcloud's worker 0.
        self._write(run, row)
        self._restart_clock()

    def sync(self) -> None:
        if self.writer:
            self.writer.sync()

    def on_save(self, run: Run) -> Mapping[str, Any]:
        return {"totals": self._totals(run.step)}

    def on_end(self, run: Run) -> None:
        self._stack.close()

    def _totals(self, step: int) -> dict[str, float]:
        rates = {"tokens": self._positions, "flops": self._flops}
        return {name: _total(x, step) + self._offsets.get(name, 0) for name, x in rates.items()}

    def _rates(self, run: Run) -> dict[str, float]:
        """Over the steps since the last row."""
        seconds = self._fetched_at - self._started_at
        left = _total(self._flops, run.last_step) - _total(self._flops, run.step)
        return {
            "empty_rows": self._empty_rows / self._steps,
            "tokens_per_second": self._tokens / seconds,
            "flops_per_second": self._work / seconds,
            **({"mfu": self._work / seconds / self._peak} if self._peak else {}),
            "seconds_left": left * seconds / self._work,
        }

    def _write(self, run: Run, row: dict[str, Any]) -> None:
        if taken := row.keys() & run.added.keys():
            raise InputError(f"The metrics already have {min(taken)!r}. Log it by another name.")
        if self.writer:
            row = row | run.added
            self.writer.write(row)
            for callback in run.callbacks:
                callback.on_log(run, row)

    def _show(self, run: Run, row: dict[str, Any]) -> None:
        status = (
            f"loss {row['loss']:.3f}, length {row['seq_length']}, "
            f"{row['tokens_per_second']:,.0f} tokens/s, "
            f"{row['flops_per_second'] / 1e12:.3g} TFLOP/s"
        )
        status += f", MFU {row['mfu']:.1%}" if "mfu" in row else ""
        status += f", {row['empty_rows']:.1%} of the rows empty" if row["empty_rows"] else ""
        self._bar.set_postfix_str(status)
        if self._bar.disable:
            left = datetime.timedelta(seconds=round(row["seconds_left"]))
            log.info(f"Step {run.step:,} of {run.last_step:,}: {status}, about {left} left")

    def _restart_clock(self) -> None:
        self._started_at, self._steps = time.monotonic(), 0
        self._tokens = self._work = self._empty_rows = 0.0


def _total(per_step: dict[Phase, float], steps: int) -> float:
    """The sum over the run's first `steps`."""
    return sum(x * max(0, min(phase.stop, steps) - phase.start) for phase, x in per_step.items())
