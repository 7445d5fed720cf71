"""Joining tokenized blocks into the arrays of a corpus, with whole documents held out."""

import concurrent.futures
import contextlib
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from jaxtyping import Bool, Int, UInt

from bert_jax.data import corpus
from bert_jax.data.prepare.blocks import TokenizedBlock
from bert_jax.data.randomness import mix
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tokenization import Tokenizer

MAX_HELDOUT_DOCUMENTS = 5_000
_READ_AHEAD = 8  # blocks; a bucket answers slowly, but many times at once


def merge_blocks(
    units: Sequence[Sequence[files.Path]],
    output: files.Path,
    tokenizer: Tokenizer,
    heldout_fraction: float,
) -> dict[str, Any]:
    """Writes the arrays, and returns the counts and checksums for the manifest."""
    filled, opened, skipped = _survey(units)
    if not len(filled):
        raise InputError("--input holds no text.")
    heldout = _choose_heldout(filled, heldout_fraction)
    with contextlib.ExitStack() as stack:

        def writer(name: str) -> _ArrayWriter:
            return _ArrayWriter(name, stack.enter_context(files.atomic_writer(output / name)))

        train, held = (
            _SplitWriter(tokenizer.vocab_size, *(writer(f"{split}.{a}") for a in corpus.ARRAYS))
            for split in corpus.SPLITS
        )
        for block in _numbered_blocks(units):
            is_held = np.isin(block.documents, heldout)
            train.add(block, ~is_held)
            held.add(block, is_held)
        counts = writer(corpus.TOKEN_COUNTS)
        counts.append(train.token_counts)
        arrays = [*train.finish(), *held.finish(), counts]
    sizes = {name: train.sizes[name] + held.sizes[name] for name in train.sizes}
    seen = train.token_counts + held.token_counts
    unknown = 0 if tokenizer.unk_id is None else int(seen[tokenizer.unk_id])
    return {
        **sizes,
        "heldout": held.sizes,
        "unknown_rate": unknown / sizes["tokens"],
        "skipped_documents": opened - len(filled),
        "skipped_sentences": skipped,
        "files": {array.name: array.checksum() for array in arrays},
    }


def _numbered_blocks(units: Sequence[Sequence[files.Path]]) -> Iterator[TokenizedBlock]:
    """The blocks in order, with their documents numbered over all units."""
    paths = ((index == 0, path) for unit in units for index, path in enumerate(unit))
    first = opened = 0
    with concurrent.futures.ThreadPoolExecutor(_READ_AHEAD) as pool:
        while group := list(itertools.islice(paths, _READ_AHEAD)):
            blocks = pool.map(TokenizedBlock.read, [path for _, path in group])
            for (opens_unit, _), block in zip(group, blocks, strict=True):
                first = opened if opens_unit else first
                opened += int(block.opened)
                yield block._replace(documents=block.documents.astype(np.int64) + first)


def _survey(units: Sequence[Sequence[files.Path]]) -> tuple[Int[np.ndarray, " d"], int, int]:
    """The documents that have text, the count of all documents, and of skipped sentences."""
    filled, opened, skipped = [np.zeros(0, np.int64)], 0, 0
    for block in _numbered_blocks(units):
        filled.append(np.unique(block.documents))
        opened += int(block.opened)
        skipped += int(block.skipped)
    return np.unique(np.concatenate(filled)), opened, skipped


def _choose_heldout(documents: Int[np.ndarray, " d"], fraction: float) -> Int[np.ndarray, " held"]:
    # NSP needs two documents, in training above all.
    wanted = max(2, round(fraction * len(documents))) if fraction else 0
    count = max(0, min(wanted, MAX_HELDOUT_DOCUMENTS, len(documents) - 2))
    return documents[np.argsort(mix(np.arange(len(documents))))[:count]]


class _ArrayWriter:
    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name, self._file = name, file
        self._digest, self._size = hashlib.sha256(), 0

    def append(self, values: Int[np.ndarray, " n"] | UInt[np.ndarray, " n"]) -> None:
        content = values.tobytes()
        self._file.write(content)
        self._digest.update(content)
        self._size += len(content)

    def checksum(self) -> dict[str, Any]:
        return {"bytes": self._size, "sha256": self._digest.hexdigest()}


class _SplitWriter:
    def __init__(self, vocab_size: int, *arrays: _ArrayWriter) -> None:
        self._tokens, self._sentences, self._documents = self._arrays = arrays
        self._last_document = -1
        self.sizes = {"documents": 0, "sentences": 0, "tokens": 0}
        self.token_counts = np.zeros(vocab_size, corpus.OFFSET_DTYPE)

    def add(self, block: TokenizedBlock, chosen: Bool[np.ndarray, " sentences"]) -> None:
        if not chosen.any():
            return
        tokens = block.tokens[np.repeat(chosen, block.lengths)]
        lengths, documents = block.lengths[chosen], block.documents[chosen]
        openers = np.flatnonzero(np.diff(documents, prepend=self._last_document))
        starts = np.cumsum(lengths, dtype=corpus.OFFSET_DTYPE) - lengths
        self._tokens.append(tokens)
        self._sentences.append(self.sizes["tokens"] + starts)
        self._documents.append(self.sizes["sentences"] + openers.astype(corpus.OFFSET_DTYPE))
        self._last_document = documents[-1]
        self.token_counts += np.bincount(tokens, minlength=len(self.token_counts))
        for name, added in (("documents", openers), ("sentences", lengths), ("tokens", tokens)):
            self.sizes[name] += len(added)

    def finish(self) -> Sequence[_ArrayWriter]:
        self._sentences.append(np.array([self.sizes["tokens"]], corpus.OFFSET_DTYPE))
        self._documents.append(np.array([self.sizes["sentences"]], corpus.OFFSET_DTYPE))
        return self._arrays
