"""Corpus format 1: one file for each array, read through memory maps."""

import contextlib
import hashlib
import logging
import os
from typing import Any

import numpy as np
from jaxtyping import Int

from bert_jax.data.corpus.split import OFFSET_DTYPE, Split
from bert_jax.errors import InputError
from bert_jax.storage import files, links

log = logging.getLogger(__name__)

_SPLITS = ("train", "heldout")
_ARRAYS = ("tokens", "sentences", "documents")
_TOKEN_COUNTS = "train.counts"
_FILES = (*(f"{split}.{array}" for split in _SPLITS for array in _ARRAYS), _TOKEN_COUNTS)


def open_arrays(
    folder: files.Path, manifest: dict[str, Any], token_dtype: np.dtype
) -> tuple[Split, Split, Int[np.ndarray, " v"]]:
    """Returns the training split, held-out split and token counts. A bucket's are copied first."""
    if files.is_remote(folder):
        folder = _download(folder, manifest)

    def array(name: str) -> np.ndarray:
        path, expected = links.inside(folder, name), manifest["files"][name]
        if not _has_size(path, size := expected["bytes"]):
            raise InputError(f"{path} is missing or cut short: it should have {size:,} bytes.")
        _verify_once(path, expected["sha256"])
        dtype = token_dtype if name.endswith(".tokens") else OFFSET_DTYPE
        # As a plain array, since indexing a memmap is slower.
        return np.asarray(np.memmap(os.fspath(path), dtype, "r")) if size else np.zeros(0, dtype)

    train, heldout = (Split(*(array(f"{split}.{name}") for name in _ARRAYS)) for split in _SPLITS)
    return train, heldout, array(_TOKEN_COUNTS)


def _has_size(path: files.Path, size: int) -> bool:
    return path.exists() and path.stat().length == size


def _verify_once(path: files.Path, sha256: str) -> None:
    """Checks a file's checksum, unless it was checked before and has not changed since."""
    status = os.stat(path)
    stamp = files.cache_dir() / "verified" / f"{sha256[:24]}-{status.st_ino}-{status.st_ctime_ns}"
    if stamp.exists():
        return
    with open(path, "rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            raise _damaged(path)
    with contextlib.suppress(OSError):  # Without a cache, it is hashed at every start.
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.touch()


def _damaged(path: files.Path) -> InputError:
    return InputError(f"{path} is damaged: its checksum is not the recorded one.")


def _download(remote: files.Path, manifest: dict[str, Any]) -> files.Path:
    local = files.cache_dir() / "corpora" / manifest["fingerprint"]
    files.make_dir(local)
    files.remove_partial_files(local, idle_seconds=600)  # Another process may be copying too.
    sizes = {name: manifest["files"][name]["bytes"] for name in _FILES}
    missing = [name for name, size in sizes.items() if not _has_size(local / name, size)]
    advice = "Set BERT_JAX_CACHE to a folder on a larger disk, or delete other corpora from it."
    files.check_room(local, sum(sizes[name] for name in missing), "a copy of the corpus", advice)
    for name in missing:
        expected = manifest["files"][name]
        if not (remote / name).exists():
            raise InputError(f"{remote / name} is missing.")
        log.info("Copying %s to %s (%.1f MB).", remote / name, local, expected["bytes"] / 1e6)
        digest = hashlib.sha256()
        with (remote / name).open("rb") as source, files.atomic_writer(local / name) as copy:
            while chunk := source.read(32 * 2**20):
                digest.update(chunk)
                copy.write(chunk)
            if digest.hexdigest() != expected["sha256"]:
                raise _damaged(remote / name)
    return local
