"""Reading and writing a corpus's files. Each is named by its SHA-256, so every read is checked.

Reads from a bucket are retried, and go through a bounded cache on this machine's disk.
"""

import functools
import hashlib
import logging
import socket
import sqlite3
from typing import Any

import diskcache
import tenacity

from bert_jax.errors import BertJaxError, InputError
from bert_jax.storage import files, links

log = logging.getLogger(__name__)

FOLDER = "shards"
NAME_CHARS = 24
CACHED_SHARDS = 512
RETRY_SECONDS = (1, 4, 15, 60)
_CACHE_ERRORS = (OSError, KeyError, sqlite3.Error, diskcache.Timeout)


def name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:NAME_CHARS]


class ShardStore:
    def __init__(self, corpus: files.Path, cached_shards: int = 0) -> None:
        self._corpus = corpus
        self._cache = _ShardCache(cached_shards) if cached_shards else None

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


class _NoPickle(diskcache.Disk):
    """Returns keys and values as they are stored. The base class would unpickle some."""

    def get(self, key: Any, raw: bool) -> Any:
        return key

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        return value


class _ShardCache:
    """The last `capacity` files that were downloaded. Threads and processes may share it."""

    def __init__(self, capacity: int) -> None:
        self._folder, self._capacity = files.cache_dir() / "shard_cache", capacity
        self._has_warned = False

    @functools.cached_property
    def _database(self) -> diskcache.Cache:
        return diskcache.Cache(
            self._folder,
            disk=_NoPickle,
            eviction_policy="none",  # Its own limit is in bytes, and ours is in files.
            disk_min_file_size=2**40,  # A separate file would be left behind by a kill.
            sqlite_journal_mode="delete",  # The default does not work on a network file system.
        )

    def get(self, name: str) -> bytes | None:
        try:
            with self._database as cache:
                content = cache.get(name)
        except _CACHE_ERRORS:
            return None
        return content if isinstance(content, bytes) and name_of(content) == name else None

    def put(self, name: str, content: bytes) -> None:
        try:
            with self._database as cache, cache.transact():
                cache.delete(name)
                while len(cache) >= self._capacity:
                    del cache[next(iter(cache))]  # the oldest
                cache[name] = content
        except _CACHE_ERRORS as error:
            if not self._has_warned:
                log.warning(
                    f"{socket.gethostname()} cannot cache shards in {self._folder}: {error}. The "
                    "run goes on from the bucket. See data.cached_shards and BERT_JAX_CACHE."
                )
            self._has_warned = True
