"""Reading and writing a corpus's files. Each is named by its SHA-256, so every read is checked.

Reads from a bucket are retried, and go through a bounded cache on this machine's disk.
"""

import contextlib
import functools
import hashlib
import logging
import os
import socket
import threading
from typing import Any

import cachetools
import tenacity

from bert_jax.errors import BertJaxError, InputError
from bert_jax.storage import files, links

log = logging.getLogger(__name__)

FOLDER = "shards"
NAME_CHARS = 24
CACHED_SHARDS = 512
RETRY_SECONDS = (1, 4, 15, 60)


def name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:NAME_CHARS]


class ShardStore:
    def __init__(self, corpus: files.Path, cached_shards: int = 0) -> None:
        self._corpus, self._cache = corpus, None
        if cached_shards and files.is_remote(corpus):
            self._cache = _shared_cache(files.cache_dir() / FOLDER, cached_shards)

    def write(self, content: bytes) -> str:
        files.make_dir(self._corpus / FOLDER)
        files.write_bytes(self._corpus / FOLDER / (name := name_of(content)), content)
        return name

    def read(self, name: str) -> bytes:
        path = links.inside(self._corpus, FOLDER, links.plain_name(name, self._corpus))
        if not files.is_remote(path):
            return _read_checked(path)
        if self._cache and (content := self._cache.get(name)) is not None:
            return content
        content = _download(path)
        if self._cache:
            self._cache.put(name, content)
        return content


def _read_checked(path: files.Path) -> bytes:
    advice = "Restore it from a copy, or prepare the corpus again."
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path} is missing. {advice}") from None
    if name_of(content) != path.name:
        raise InputError(f"{path} is damaged: its checksum is not the recorded one. {advice}")
    return content


def _download(path: files.Path) -> bytes:
    """Retries any failure. A missing, damaged or forbidden file gets only one more try."""

    def should_retry(state: Any) -> bool:
        error = state.outcome.exception()
        if isinstance(error, InputError | PermissionError):
            return state.attempt_number == 1
        return isinstance(error, Exception)

    def warn(state: Any) -> None:
        log.warning(f"Reading {path} failed, and will be tried again: {state.outcome.exception()}")

    retrying = tenacity.Retrying(
        retry=should_retry,
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, RETRY_SECONDS)),
        stop=tenacity.stop_after_attempt(len(RETRY_SECONDS) + 1),
        before_sleep=warn,
    )
    try:
        return retrying(_read_checked, path)
    except tenacity.RetryError as error:
        cause = error.last_attempt.exception()
        raise BertJaxError(f"{path} could not be reached: {cause}") from cause


class _CachedPaths(cachetools.LRUCache):
    """Maps names to files, and deletes a file when it is evicted."""

    def popitem(self) -> tuple[str, files.Path]:
        name, path = super().popitem()
        with contextlib.suppress(OSError):  # Another process may have deleted it.
            path.unlink()
        return name, path


class _ShardCache:
    """The `capacity` files that were used last, as plain files that other processes may share."""

    def __init__(self, folder: files.Path, capacity: int) -> None:
        self._folder, self._paths = folder, _CachedPaths(capacity)
        self._lock, self._has_warned = threading.Lock(), False
        with contextlib.suppress(OSError):
            files.remove_partial_files(folder, idle_seconds=600)
            for path in sorted(folder.glob("[!.]*"), key=_last_used):
                self._paths[path.name] = path

    def get(self, name: str) -> bytes | None:
        with contextlib.suppress(OSError, InputError):
            content = _read_checked(self._folder / name)
            self._mark_used(name)
            return content
        return None

    def put(self, name: str, content: bytes) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            files.write_bytes(self._folder / name, content)
            self._mark_used(name)
        except OSError as error:
            if not self._has_warned:
                log.warning(
                    f"{socket.gethostname()} cannot cache shards in {self._folder}: {error}. The "
                    "run goes on from the bucket. See data.cached_shards and BERT_JAX_CACHE."
                )
            self._has_warned = True

    def _mark_used(self, name: str) -> None:
        with self._lock:
            self._paths[name] = self._folder / name
        with contextlib.suppress(OSError):
            os.utime(self._folder / name)  # The next process to start orders the files by this.


def _last_used(path: files.Path) -> float:
    with contextlib.suppress(FileNotFoundError):
        return os.path.getmtime(path)
    return 0


_shared_cache = functools.cache(_ShardCache)  # The corpora of a mixture share one limit.
