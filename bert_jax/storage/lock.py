"""A lock on a folder that works on disks and in buckets, and expires if its holder is killed.

Each process writes its own claim file and then reads the others. Of two that start together, at
least one sees the other, so no atomic operation is needed. A claim is stale if its process is gone
or, for a process on another machine, if its heartbeat has stopped.
"""

import contextlib
import json
import logging
import os
import socket
import threading
import time
import uuid
from typing import Any, Self

import psutil

from bert_jax.errors import InputError
from bert_jax.storage import files

log = logging.getLogger(__name__)

LOCK_FOLDER = ".lock"
HEARTBEAT_SECONDS = 5.0
SILENCE_SECONDS = 45.0


class InUse(InputError):
    """A live process holds the lock."""


class FolderLock:
    """Holds `folder` for the length of a `with` block, or raises InUse."""

    def __init__(self, folder: files.Path) -> None:
        self._folder = folder
        self._claim = folder / LOCK_FOLDER / f"{uuid.uuid4().hex}.json"
        self._released = threading.Event()
        self._lost = False
        self._heartbeat_thread = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Self:
        files.make_dir(self._claim.parent)
        self._beat()
        self._heartbeat_thread.start()
        try:
            for claim in files.list_dir(self._claim.parent):
                if claim != self._claim and claim.suffix == ".json":
                    self._remove_if_stale(claim)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        self._heartbeat_thread.join()
        self._claim.unlink(missing_ok=True)

    def check_held(self) -> None:
        """Raises if another process has taken the lock, as after a long network outage."""
        if self._lost or not self._claim.exists():
            raise InputError(f"Another process has taken over {self._folder}.")

    def _beat(self) -> None:
        owner = {"machine": _machine(), "pid": os.getpid(), "born": _start_time(os.getpid())}
        files.write_json(self._claim, {**owner, "beat": time.time()})

    def _keep_beating(self) -> None:
        while not self._lost and not self._released.wait(HEARTBEAT_SECONDS):
            try:
                self._lost = not self._claim.exists()
                if not self._lost:
                    self._beat()
            except Exception as error:  # The next beat may get through.
                log.warning("Could not renew the lock on %s: %s", self._folder, error)

    def _remove_if_stale(self, claim: files.Path) -> None:
        owner = _read_claim(claim)
        if owner and _is_alive(claim, owner):
            raise InUse(
                f"{self._folder} is in use by process {owner['pid']} on {owner['machine'][0]}. "
                "Stop that process, or use another folder."
            )
        claim.unlink(missing_ok=True)


def _is_alive(claim: files.Path, owner: dict[str, Any]) -> bool:
    if owner["machine"] == _machine():
        return _start_time(owner["pid"]) == owner["born"]
    log.info(
        "%s holds a lock here. Watching it for up to %.0f s.", owner["machine"][0], SILENCE_SECONDS
    )
    deadline = time.monotonic() + SILENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 2)
        if (latest := _read_claim(claim)) != owner:
            return latest is not None
    return False


def _read_claim(claim: files.Path) -> dict[str, Any] | None:
    try:
        return json.loads(claim.read_bytes())
    except FileNotFoundError:
        return None


def _machine() -> list[str]:
    """Identifies this machine and pid namespace, within which a pid can be looked up."""
    identity = [socket.gethostname()]
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        identity += [boot.read().strip(), os.readlink("/proc/self/ns/pid")]
    return identity


def _start_time(pid: int) -> float | None:
    """Returns a process's start time, which tells reused pids apart. None if it is not running."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Counted from boot, so that setting the clock does not change it.
        return round(process.create_time() - psutil.boot_time(), 2)
    except psutil.NoSuchProcess:
        return None
