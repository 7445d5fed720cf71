"""Saying which host has fallen silent, before JAX ends the others with a C++ trace."""

import atexit
import contextlib
import logging
import threading
import time

import jax
from jax._src import distributed  # Its key-value store has no public name.

log = logging.getLogger(__name__)

_FOLDER, _LEFT = "bert_jax/pulse/", "left"


class Pulse:
    """It only speaks. A busy host can seem silent, so ending the run is left to JAX."""

    def __init__(self, dead_seconds: float) -> None:
        self._dead_seconds, self._stopped = dead_seconds, threading.Event()
        self._own, self._client = jax.process_index(), distributed.global_state.client
        self._heard = {host: ("", time.monotonic()) for host in range(jax.process_count())}
        # Two threads, because every call hangs if the silent host is 0, which keeps the store.
        self._threads = [threading.Thread(target=f, daemon=True) for f in (self._beat, self._watch)]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()
        atexit.register(self._stop)

    def _stop(self) -> None:
        self._stopped.set()
        self._threads[0].join(self._dead_seconds)

    def _beat(self) -> None:
        with contextlib.suppress(RuntimeError):  # The cluster is gone, and `_watch` says so.
            while not self._stopped.wait(self._dead_seconds / 10):
                self._set(str(time.monotonic_ns()))
                for key, beat in self._client.key_value_dir_get(_FOLDER):  # type: ignore[union-attr]
                    if self._heard[host := int(key.rpartition("/")[2])][0] != beat:
                        self._heard[host] = beat, time.monotonic()
            self._set(_LEFT)

    def _set(self, beat: str) -> None:
        self._client.key_value_set(f"{_FOLDER}{self._own}", beat, allow_overwrite=True)  # type: ignore[union-attr]

    def _watch(self) -> None:
        patience, named = 0.4 * self._dead_seconds, list[int]()
        while not self._stopped.wait(self._dead_seconds / 20):
            since = time.monotonic() - patience
            silent = [n for n, (beat, at) in self._heard.items() if at < since and beat != _LEFT]
            if (silent := [0] if self._own in silent else silent) and silent != named:
                log.warning(
                    f"Host {', '.join(map(str, silent))} has been silent for {patience:.0f} s. "
                    "If it stays so, JAX ends the run with a C++ trace. The checkpoints are whole, "
                    "and the same command resumes it."
                )
            named = silent
