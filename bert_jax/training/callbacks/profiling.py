"""Tracing a few steps for TensorBoard's profiler."""

import contextlib

import jax

from bert_jax.config.kinds import COUNT
from bert_jax.config.registry import read
from bert_jax.config.schema import Scope, key, settings
from bert_jax.training.callbacks.base import Callback, Run
from bert_jax.training.callbacks.logging import Logging

_PROFILED_STEPS = 5


@settings("train", Scope.RESUMABLE)
class ProfilingSettings:
    profile_at: int | None = key(None, COUNT, "Trace five steps, starting with this one.")


class Profiling(Callback):
    def __init__(self, logging: Logging) -> None:
        self._logging, self._trace = logging, contextlib.ExitStack()

    def on_start(self, run: Run) -> None:
        self._first = read(ProfilingSettings, run.config).profile_at
        if not run.was_cut_short:
            self.after_step(run)

    def after_step(self, run: Run) -> None:
        if self._first is None or (writer := self._logging.writer) is None:
            return
        if run.step + 1 == self._first:
            jax.block_until_ready(run.state)
            self._trace.enter_context(jax.profiler.trace(writer.tensorboard))
        elif run.step + 1 == self._first + _PROFILED_STEPS:
            jax.block_until_ready(run.state)
            self._trace.close()

    def on_end(self, run: Run) -> None:
        self._trace.close()
