"""Timing any program from outside, by the lines like "Step 3" that it prints."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

START, EXIT = 0, -1  # in place of steps
SCRATCH = "{scratch}"  # in a command, a new folder for each run


class Timing(NamedTuple):
    seconds_to: dict[int, float]  # each step, from the start
    peak_bytes: int  # of the process and its children together
    printed: list[str]


def time_program(command: Sequence[str], until: int = EXIT) -> Timing:
    """Runs the program, and ends it once it has printed that step."""
    with tempfile.TemporaryDirectory() as scratch:
        words, started = [word.replace(SCRATCH, scratch) for word in command], time.monotonic()
        seconds_to, printed = {START: 0.0}, []
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with psutil.Popen(words, **pipes, text=True, start_new_session=True) as process:
            watcher = _MemoryWatcher(process)
            watcher.start()
            try:
                for line in process.stdout:
                    printed.append(line.rstrip())
                    if step := re.search(r"\bStep (\d+)", line):
                        seconds_to[int(step[1])] = time.monotonic() - started
                    if until in seconds_to:
                        break
                if until not in seconds_to and process.wait() == 0:
                    seconds_to[EXIT] = time.monotonic() - started
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        watcher.join()
    if until not in seconds_to:
        raise RuntimeError("\n".join([f"This failed: {' '.join(words)}", *printed[-30:]]))
    return Timing(seconds_to, watcher.peak_bytes, printed)


class _MemoryWatcher(threading.Thread):
    def __init__(self, process: psutil.Popen) -> None:
        super().__init__(daemon=True)
        self._process, self.peak_bytes = process, 0

    def run(self) -> None:
        while self._process.returncode is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [self._process, *self._process.children(recursive=True)]
                now = sum(member.memory_info().rss for member in family)
                self.peak_bytes = max(self.peak_bytes, now)
            time.sleep(0.2)
