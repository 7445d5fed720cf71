"""Turning SIGTERM and Ctrl-C into a stop at one step that all hosts agree on."""

import logging
import os
import signal
import threading
from typing import Any, Self

import jax
from jax.experimental import multihost_utils

from bert_jax.errors import BertJaxError, Interrupted, Preempted
from bert_jax.training import hosts

log = logging.getLogger(__name__)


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

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def reached(self, step: int) -> bool:
        """Every host must ask at every step. It does not wait for the devices."""
        if self._distributed:
            return multihost_utils.reached_preemption_sync_point(step)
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
