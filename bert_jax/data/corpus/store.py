"""A corpus's files, each named by its SHA-256, so that every read is checked.

Files from a bucket pass through a bounded cache on this machine's disk.
"""

import contextlib
import hashlib
import logging
import os
import pathlib
import socket
import time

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
    def __init__(self, corpus: files.Path, cached: int = 0) -> None:
        self._corpus = corpus
        self._cache = _Cache(cached) if cached and files.is_remote(corpus) else None

    def write(self, content: bytes) -> str:
        files.make_dir(self._corpus / FOLDER)
        files.write_bytes(self._corpus / FOLDER / (name := name_of(content)), content)
        return name

    def read(self, name: str) -> bytes:
        path = links.inside(self._corpus, FOLDER, links.plain_name(name, self._corpus))
        if not files.is_remote(path):
            return _verified(path)
        if self._cache and (content := self._cache.get(name)) is not None:
            return content
        content = _with_retries(path)
        if self._cache:
            self._cache.put(name, content)
        return content


def _verified(path: files.Path) -> bytes:
    cure = "Restore it from a copy, or prepare the corpus again."
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path} is missing. {cure}") from None
    if name_of(content) != path.name:
        raise InputError(f"{path} is damaged: its checksum is not the recorded one. {cure}")
    return content


def _with_retries(path: files.Path) -> bytes:
    """A transfer can be damaged too, so a wrong checksum gets a second try."""
    waits = list(RETRY_SECONDS)
    while True:
        try:
            return _verified(path)
        except Exception as error:
            is_answer = isinstance(error, InputError | PermissionError)
            if is_answer and len(waits) < len(RETRY_SECONDS):
                raise
            if not waits:
                raise BertJaxError(f"{path} could not be reached: {error}") from error
            log.warning("Reading %s failed, and will be tried again: %s", path, error)
        time.sleep(waits.pop(0))


class _Cache:
    """The files that were used last. Other threads and processes may share it."""

    def __init__(self, most: int) -> None:
        self._folder, self._most = pathlib.Path(files.cache_dir()) / FOLDER, most
        self._has_warned = False

    def get(self, name: str) -> bytes | None:
        with contextlib.suppress(OSError, InputError):
            os.utime(self._folder / name)
            return _verified(files.Path(self._folder / name))
        return None

    def put(self, name: str, content: bytes) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            files.write_bytes(files.Path(self._folder / name), content)
        except OSError as error:
            if not self._has_warned:
                log.warning(
                    f"{socket.gethostname()} cannot cache shards in {self._folder}: {error}. The "
                    "run goes on from the bucket. See data.cached_shards and BERT_JAX_CACHE."
                )
            self._has_warned = True
        with contextlib.suppress(OSError):  # Another process may have got to a file first.
            files.remove_partial_files(files.Path(self._folder), idle_seconds=600)
            kept = sorted(self._folder.glob("[!.]*"), key=os.path.getmtime)
            for path in kept[: -self._most]:
                path.unlink(missing_ok=True)
