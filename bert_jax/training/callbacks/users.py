"""The callbacks that a user passes to `train` or names in `train.callbacks`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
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
        self._callback, self._asked_to_stop, self._has_stopped = callback, False, False

    def on_start(self, run: Run) -> None:
        self._call(self._callback.on_start, run)

    def on_metrics(self, run: Run, step: int, metrics: Mapping[str, float]) -> None:
        self._call(self._callback.on_metrics, run, step, metrics)

    def on_log(self, run: Run, row: Mapping[str, Any]) -> None:
        self._call(self._callback.on_log, run, row)

    def on_end(self, run: Run) -> None:
        self._callback.on_end(run)

    def after_step(self, run: Run) -> None:
        every = getattr(self._callback, "every", None) or run.config.train.log_every
        if run.step % every and not run.is_over:
            return
        with run.saving_on_failure():
            has_after_step = type(self._callback).after_step is not Callback.after_step
            if has_after_step and jax.process_count() > 1:
                run.fetch_params()  # Then one host alone can ask for the model.
            self._call(self._callback.after_step, run)
        self._has_stopped = any(hosts.exchange(self._asked_to_stop))
        if self._has_stopped:
            run.stop()

    def on_save(self, run: Run) -> Mapping[str, Any]:
        name, stored = callback_name(self._callback), self._call(self._callback.on_save, run)
        stopped = {"stopped_by": name} if self._has_stopped else {}
        plain = jax.tree.map(lambda value: np.asarray(value).tolist(), dict(stored or {}))
        return stopped | ({name: plain} if plain else {})

    def _call(self, method: Callable[..., Any], run: Run, *arguments: Any) -> Any:
        """A request to stop is only noted here. All hosts act on it together, in `after_step`."""
        was_stopping, result = run.wants_to_stop, method(run, *arguments)
        self._asked_to_stop |= run.wants_to_stop and not was_stopping
        run.wants_to_stop = was_stopping
        return result
