"""Saving before a step is scored, and completing the checkpoint afterwards."""

from bert_jax.training.callbacks.base import Callback, Run
from bert_jax.training.callbacks.logging import Logging
from bert_jax.training.callbacks.signals import StopOnSignal


class SaveWhenDue(Callback):
    def after_step(self, run: Run) -> None:
        if run.is_over or run.saver.retention.is_due(run.step):
            run.save()


class CompleteCheckpoint(Callback):
    """It comes last. It also ends the run if a signal has asked for that."""

    def __init__(self, logging: Logging, signals: StopOnSignal) -> None:
        self._logging, self._signals = logging, signals

    def after_step(self, run: Run) -> None:
        run.saver.writer.check()
        if run.is_over:
            run.save()
        if run.saver.has_saved(run.step):
            self._logging.sync()  # A run that resumes from this step must find every row up to it.
            facts = run.facts()
            wanted = facts["best_step"], facts["health"]["last_healthy"]
            run.saver.complete(run.step, facts, wanted)
        if not run.is_over:
            self._signals.raise_if_signalled(run.step)

    def on_end(self, run: Run) -> None:
        run.saver.writer.wait()  # Signals are still held off.
