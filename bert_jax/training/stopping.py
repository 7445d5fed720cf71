"""Turning SIGTERM and Ctrl-C into a stop at one step that all hosts agree on."""

import itertools
import logging
import os
import signal
import threading
from typing import Any, Self

import jax
from jax.experimental import multihost_utils

from bert_jax.errors import BertJaxError, Interrupted, Preempted
from bert_jax.parallel import hosts

log = logging.getLogger(__name__)

# A sweep makes many runs in one process, and jax.distributed agrees on a count that never restarts.
_steps_of_process = itertools.count()
# What came too late to stop the last run, which was finishing anyway.
_late: set[int] = set()


def raise_if_signalled_late() -> None:
    """For whoever would otherwise start another run."""
    late = {number for own in hosts.exchange(sorted(_late)) for number in own}
    _late.clear()
    if late:
        kind = Interrupted if signal.SIGINT in late else Preempted
        raise kind(f"{kind.__name__} between two runs. The same command goes on.")


class StopSignals:
    def __init__(self) -> None:
        self._received: set[int] = set()
        self._previous: dict[int, Any] = {}
        # jax.distributed then listens for SIGTERM itself, and has the hosts agree on a step.
        self._distributed = jax.distributed.is_initialized()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT] if self._distributed else [signal.SIGINT, signal.SIGTERM]
            self._previous = {number: signal.signal(number, self._receive) for number in numbers}
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        if error_type is None:
            _late.update(self._received)
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def reached(self) -> bool:
        """Every host must ask at every step. It does not wait for the devices."""
        if self._distributed:
            if agreed := multihost_utils.reached_preemption_sync_point(next(_steps_of_process)):
                self._received.add(signal.SIGTERM)
            return agreed
        return bool(self._received)

    def reason(self, step: int) -> BertJaxError:
        by_hand = any(hosts.exchange(signal.SIGINT in self._received))
        kind = Interrupted if by_hand else Preempted
        return kind(f"{kind.__name__} and saved at step {step}. The same command resumes the run.")

    def _receive(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        self._received.add(number)
        if number == signal.SIGINT:
            log.warning("Saving before stopping. Ctrl-C again stops without saving.")
        if self._distributed:
            os.kill(os.getpid(), signal.SIGTERM)
