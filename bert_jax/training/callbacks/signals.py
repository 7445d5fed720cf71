"""Turning SIGTERM and Ctrl-C into a stop at one step that all hosts agree on."""

import itertools
import logging
import os
import signal
import sys
import threading
from typing import Any

import jax
from jax.experimental import multihost_utils

from bert_jax.errors import Interrupted, Preempted
from bert_jax.parallel import hosts
from bert_jax.training.callbacks.base import Callback, Run

log = logging.getLogger(__name__)

# A sweep makes many runs in one process, and jax.distributed agrees on a count that never restarts.
_steps_of_process = itertools.count()
# Signals received after the last step of the last run.
_late: set[int] = set()


def raise_if_signalled_late() -> None:
    """Call it before starting another run in the same process."""
    late = {number for own in hosts.exchange(sorted(_late)) for number in own}
    _late.clear()
    if late:
        kind = Interrupted if signal.SIGINT in late else Preempted
        raise kind(f"{kind.__name__} between two runs. The same command goes on.")


class StopOnSignal(Callback):
    """Saves the step that the hosts agree on. The run ends once that checkpoint is complete."""

    def on_start(self, run: Run) -> None:
        self._received: set[int] = set()
        self._previous: dict[int, Any] = {}
        self._is_agreed = False
        # jax.distributed then listens for SIGTERM itself, and has the hosts agree on a step.
        self._distributed = jax.distributed.is_initialized()
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT] if self._distributed else [signal.SIGINT, signal.SIGTERM]
            self._previous = {number: signal.signal(number, self._receive) for number in numbers}

    def after_step(self, run: Run) -> None:
        if not self._distributed:
            self._is_agreed = bool(self._received)
        elif multihost_utils.reached_preemption_sync_point(next(_steps_of_process)):
            self._is_agreed = True
            self._received.add(signal.SIGTERM)
        if self._is_agreed:
            run.save()

    def raise_if_signalled(self, step: int) -> None:
        if self._is_agreed:
            by_hand = any(hosts.exchange(signal.SIGINT in self._received))
            kind = Interrupted if by_hand else Preempted
            raise kind(
                f"{kind.__name__} and saved at step {step}. The same command resumes the run."
            )

    def on_end(self, run: Run) -> None:
        if run.is_over and sys.exception() is None:
            _late.update(self._received)
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        self._received.add(number)
        if number == signal.SIGINT:
            log.warning("Saving before stopping. Ctrl-C again stops without saving.")
        if self._distributed:
            os.kill(os.getpid(), signal.SIGTERM)
