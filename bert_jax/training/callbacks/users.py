"""The callbacks that a user passes to `train` or names in `train.callbacks`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from bert_jax.config.kinds import PART, tuple_of
from bert_jax.config.registry import read
from bert_jax.config.schema import Scope, key, settings
from bert_jax.errors import InputError
from bert_jax.parallel import hosts
from bert_jax.training.callbacks.base import Callback, Run


@settings("train", Scope.RESUMABLE)
class CallbackSettings:
    callbacks: tuple[str, ...] | None = key(
        None, tuple_of(PART, "names"), "[Callbacks](extending.md#callbacks) to run between steps."
    )


def callbacks_of(config: ConfigDict, passed: Sequence[Any]) -> list[Callback]:
    """The config's, and then those that were passed. A function stands for `after_step`."""
    names = read(CallbackSettings, config).callbacks or ()
    callbacks = [Callback.slot.find(name, config)() for name in names]
    for callback in passed:
        if isinstance(callback, type) or not (isinstance(callback, Callback) or callable(callback)):
            raise InputError(f"callbacks: {callback!r} is no instance of Callback, nor a function.")
        callbacks.append(callback if isinstance(callback, Callback) else _Function(callback))
    return callbacks


def callback_name(callback: Callback) -> str:
    subject = callback.function if isinstance(callback, _Function) else callback
    return getattr(subject, "__name__", type(subject).__name__)


class _Function(Callback):
    def __init__(self, function: Callable[[Run], object]) -> None:
        self.function = function

    def after_step(self, run: Run) -> None:
        self.function(run)


class Guarded(Callback):
    """Calls a user's callback when it is due, and keeps the hosts in step whatever it does."""

    def __init__(self, callback: Callback) -> None:
        self._callback, self._has_stopped = callback, False

    def on_start(self, run: Run) -> None:
        self._callback.on_start(run)

    def on_metrics(self, run: Run, step: int, metrics: Mapping[str, float]) -> None:
        self._callback.on_metrics(run, step, metrics)

    def on_log(self, run: Run, row: Mapping[str, Any]) -> None:
        self._callback.on_log(run, row)

    def on_end(self, run: Run) -> None:
        self._callback.on_end(run)

    def after_step(self, run: Run) -> None:
        every = getattr(self._callback, "every", None) or run.config.train.log_every
        is_due = run.step % every == 0 or run.is_over
        if not is_due or type(self._callback).after_step is Callback.after_step:
            return
        was_stopping = run.wants_to_stop
        with run.saving_on_failure():
            if jax.process_count() > 1:
                run.fetch_params()  # Then one host alone can ask for the model.
            self._callback.after_step(run)
        run.wants_to_stop = any(hosts.exchange(run.wants_to_stop))
        self._has_stopped = run.wants_to_stop and not was_stopping

    def on_save(self, run: Run) -> Mapping[str, Any]:
        stopped = {"stopped_by": callback_name(self._callback)} if self._has_stopped else {}
        stored = self._callback.on_save(run)
        return stopped | ({callback_name(self._callback): dict(stored)} if stored else {})
