"""Corpus format 2: shards of whole documents, and a table that lists the shards."""

import concurrent.futures
import dataclasses
from collections.abc import Iterable

import numpy as np

from bert_jax.data.corpus.split import Split
from bert_jax.data.corpus.store import NAME_CHARS, ShardStore

# The table counts each shard's chunks at these lengths, so that a row is found without reading.
CHUNK_LENGTHS = (32, 128, 512, 2_048, 8_192)
# The counts leave out the dropped documents: those held out, their copies, and duplicates.
TABLE = np.dtype(
    [
        ("name", f"S{NAME_CHARS}"),
        ("dropped", f"S{NAME_CHARS}"),  # a file with a bit for each document, or empty
        ("documents", "<u4"),
        ("sentences", "<u4"),
        ("tokens", "<u4"),
        ("chunks", "<u4", (len(CHUNK_LENGTHS),)),
    ]
)
_READERS = 4  # Parallel reads hide a bucket's latency.


def encode(split: Split) -> bytes:
    header = [split.num_documents, split.num_sentences, *np.diff(split.document_starts)]
    sentence_sizes = np.diff(split.sentence_starts).astype("<u2")
    return np.array(header, "<u4").tobytes() + sentence_sizes.tobytes() + split.tokens.tobytes()


def decode(content: bytes, token_dtype: np.dtype) -> Split:
    documents, sentences = np.frombuffer(content, "<u4", 2).tolist()
    document_sizes = np.frombuffer(content, "<u4", documents, 8)
    sentence_sizes = np.frombuffer(content, "<u2", sentences, 8 + 4 * documents)
    tokens = np.frombuffer(content, token_dtype, offset=8 + 4 * documents + 2 * sentences)
    return Split.from_sizes(tokens, sentence_sizes, document_sizes)


@dataclasses.dataclass(frozen=True, eq=False)
class Shards:
    table: np.ndarray  # of TABLE
    store: ShardStore
    token_dtype: np.dtype

    @property
    def num_tokens(self) -> int:
        return int(self.table["tokens"].sum(dtype=np.int64))

    def load(self, numbers: Iterable[int]) -> Split:
        """Returns the training documents of the given shards, in that order."""
        with concurrent.futures.ThreadPoolExecutor(_READERS) as pool:
            return Split.join(list(pool.map(self._load_one, numbers)))

    def _load_one(self, number: int) -> Split:
        name, dropped = (self.table[number][field].decode() for field in ("name", "dropped"))
        split = decode(self.store.read(name), self.token_dtype)
        if not dropped:
            return split
        bits = np.frombuffer(self.store.read(dropped), np.uint8)
        return split.select(np.unpackbits(bits, count=split.num_documents) == 0)
