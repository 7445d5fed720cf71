"""The summary that a worker writes for each shard, so that merging need not read the shard."""

import hashlib
import io
import itertools
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int, UInt64

from bert_jax.data.corpus.shards import CHUNK_LENGTHS
from bert_jax.data.corpus.split import Split
from bert_jax.data.pretraining.chunks import cut_chunks
from bert_jax.data.randomness import Keys
from bert_jax.storage import files


class ShardSummary(NamedTuple):
    shard: str
    hashes: UInt64[np.ndarray, " d"]  # of each document's token ids
    sentences: Int[np.ndarray, " d"]
    tokens: Int[np.ndarray, " d"]
    chunks: Int[np.ndarray, "d lengths"]
    skipped_documents: int
    skipped_sentences: int
    unknown_tokens: int

    @classmethod
    def of(cls, shard: str, split: Split, *counts: int) -> Self:
        bounds = itertools.pairwise(split.sentence_starts[split.document_starts].tolist())
        hashes = b"".join(hashlib.sha256(split.tokens[a:b].data).digest()[:8] for a, b in bounds)
        return cls(
            shard,
            np.frombuffer(hashes, "<u8"),
            np.diff(split.document_starts),
            split.document_tokens(),
            np.stack([_chunks_by_document(split, length) for length in CHUNK_LENGTHS], axis=1),
            *counts,
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content)) as arrays:
            return cls(**{name: x if x.ndim else x.item() for name, x in arrays.items()})

    def write(self, path: files.Path) -> None:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **self._asdict())
        files.write_bytes(path, buffer.getvalue())


def _chunks_by_document(split: Split, length: int) -> Int[np.ndarray, " d"]:
    firsts = cut_chunks(split, length, 0.0, False, Keys.from_seed(0)).first
    documents = np.searchsorted(split.document_starts, firsts, side="right") - 1
    return np.bincount(documents, minlength=split.num_documents)
