"""A prepared corpus on disk, and reading it through memory maps. docs/data.md has the format."""

import dataclasses
import hashlib
import json
import logging
import os
from typing import Any, Self

import numpy as np
from jaxtyping import Int, UInt

from bert_jax.errors import InputError
from bert_jax.storage import files, links
from bert_jax.tokenization import Tokenizer, tokenizer_from_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "corpus.json"  # written last: without it, there is no corpus
TOKENIZER = "corpus_tokenizer.json"
TOKEN_COUNTS = "train.counts"
UNFINISHED = "unfinished"
SPLITS = ("train", "heldout")
ARRAYS = ("tokens", "sentences", "documents")
OFFSET_DTYPE = np.dtype("<i8")

_ARRAY_FILES = (*(f"{split}.{array}" for split in SPLITS for array in ARRAYS), TOKEN_COUNTS)


def token_dtype(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size <= 2**16 else "<u4")


@dataclasses.dataclass(frozen=True)
class Split:
    """Documents, end to end. Both lists of starts close with the end of their last entry."""

    tokens: UInt[np.ndarray, " tokens"]
    sentence_starts: Int[np.ndarray, " sentences+1"]  # into the tokens
    document_starts: Int[np.ndarray, " documents+1"]  # into the sentences

    @property
    def num_documents(self) -> int:
        return len(self.document_starts) - 1

    @property
    def num_sentences(self) -> int:
        return len(self.sentence_starts) - 1


@dataclasses.dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    train: Split
    heldout: Split
    token_counts: Int[np.ndarray, " v"]  # in the training split
    fingerprint: str

    @classmethod
    def open(cls, path: files.PathLike) -> Self:
        """A corpus in a bucket is first copied to this machine's cache."""
        folder = files.as_path(path)
        manifest, tokenizer = read_manifest(folder), read_tokenizer(folder)
        fingerprint = fingerprint_of(manifest["files"], tokenizer)
        if fingerprint != manifest["fingerprint"]:
            raise InputError(f"{folder / TOKENIZER} is not the one that the corpus was made with.")
        if files.is_remote(folder):
            folder = _stage(folder, files.cache_dir() / "corpora" / fingerprint, manifest)

        def array(name: str) -> np.ndarray:
            dtype = token_dtype(tokenizer.vocab_size) if name.endswith(".tokens") else OFFSET_DTYPE
            return _map(links.inside(folder, name), dtype, manifest["files"][name]["bytes"])

        train, heldout = (Split(*(array(f"{split}.{name}") for name in ARRAYS)) for split in SPLITS)
        return cls(tokenizer, train, heldout, array(TOKEN_COUNTS), fingerprint)


def read_manifest(folder: files.Path) -> dict[str, Any]:
    if not (folder / MANIFEST).exists():
        if (folder / UNFINISHED).exists():
            raise InputError(f"{folder} is unfinished. Run the same `bert-jax prepare` again.")
        raise InputError(f"{folder} is not a prepared corpus. Make one with `bert-jax prepare`.")
    manifest = files.read_json(path := links.inside(folder, MANIFEST))
    files.check_format(manifest, FORMAT_VERSION, path, {"files": dict, "fingerprint": str})
    return manifest


def read_tokenizer(folder: files.Path) -> Tokenizer:
    path = links.inside(folder, TOKENIZER)
    return tokenizer_from_json(files.read_json(path), path)


def fingerprint_of(checksums: dict[str, Any], tokenizer: Tokenizer) -> str:
    """Identifies a corpus by its content, wherever it lies."""
    content = json.dumps([checksums, tokenizer.to_json()], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def _has_size(path: files.Path, size: int) -> bool:
    return path.exists() and path.stat().length == size


def _map(path: files.Path, dtype: np.dtype, size: int) -> np.ndarray:
    if not _has_size(path, size):
        raise InputError(f"{path} is missing or cut short: it should have {size:,} bytes.")
    # As a plain array, since indexing a memmap is slower.
    return np.asarray(np.memmap(os.fspath(path), dtype, "r")) if size else np.zeros(0, dtype)


def _stage(remote: files.Path, local: files.Path, manifest: dict[str, Any]) -> files.Path:
    files.make_dir(local)
    files.remove_partial_files(local, idle_seconds=600)  # Another process may be copying too.
    sizes = {name: manifest["files"][name]["bytes"] for name in _ARRAY_FILES}
    missing = [name for name, size in sizes.items() if not _has_size(local / name, size)]
    cure = "Set BERT_JAX_CACHE to a folder on a larger disk, or delete other corpora from it."
    files.check_room(local, sum(sizes[name] for name in missing), "a copy of the corpus", cure)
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
                raise InputError(
                    f"{remote / name} is damaged: its checksum is not the recorded one."
                )
    return local
