"""A prepared corpus, on a disk or in a bucket. docs/data.md has the formats."""

import dataclasses
import functools
from typing import Self

import numpy as np
from jaxtyping import Int

from bert_jax.data.corpus import format_1
from bert_jax.data.corpus.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    TOKENIZER,
    UNFINISHED,
    fingerprint_of,
    read_manifest,
    read_tokenizer,
)
from bert_jax.data.corpus.shards import TABLE, Shards, decode
from bert_jax.data.corpus.split import OFFSET_DTYPE, Split, token_dtype
from bert_jax.data.corpus.store import CACHED_SHARDS, ShardStore
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tokenization import Tokenizer

__all__ = [
    "FORMAT_VERSION",
    "MANIFEST",
    "TOKENIZER",
    "UNFINISHED",
    "Corpus",
    "Split",
    "fingerprint_of",
    "read_manifest",
    "read_tokenizer",
    "token_dtype",
]


@dataclasses.dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    stored: Shards | Split  # the training documents. Format 1 has them in one piece.
    heldout: Split
    token_counts: Int[np.ndarray, " v"]  # in the training documents, or in a sample of them
    fingerprint: str

    @classmethod
    def open(cls, path: files.PathLike, cached_shards: int = CACHED_SHARDS) -> Self:
        """Opens a corpus without reading any shard of training text."""
        folder = files.as_path(path)
        manifest, tokenizer = read_manifest(folder), read_tokenizer(folder)
        listed, fingerprint = manifest["files"], manifest["fingerprint"]
        if fingerprint != fingerprint_of(listed, tokenizer):
            raise InputError(
                f"{folder / TOKENIZER} is not the one that the corpus was made with, or it or "
                f"{MANIFEST} is damaged."
            )
        dtype = token_dtype(tokenizer.vocab_size)
        if manifest["format_version"] == 1:
            return cls(tokenizer, *format_1.open_arrays(folder, manifest, dtype), fingerprint)
        store = ShardStore(folder, cached_shards)
        shards = Shards(np.frombuffer(store.read(listed["table"]), TABLE), store, dtype)
        counts = np.frombuffer(store.read(listed["counts"]), OFFSET_DTYPE)
        return cls(
            tokenizer, shards, decode(store.read(listed["heldout"]), dtype), counts, fingerprint
        )

    @functools.cached_property
    def train(self) -> Split:
        """All training documents, loaded into memory."""
        stored = self.stored
        return stored if isinstance(stored, Split) else stored.load(range(len(stored.table)))

    @property
    def num_tokens(self) -> int:
        """The number of tokens in the training documents."""
        stored = self.stored
        return len(stored.tokens) if isinstance(stored, Split) else stored.num_tokens
