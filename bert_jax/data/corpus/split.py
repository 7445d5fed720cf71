"""Tokenized documents in memory."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Int, UInt

OFFSET_DTYPE = np.dtype("<i8")


def token_dtype(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size <= 2**16 else "<u4")


@dataclasses.dataclass(frozen=True)
class Split:
    """Concatenated documents. Each array of starts has one extra entry, which marks the end."""

    tokens: UInt[np.ndarray, " tokens"]
    sentence_starts: Int[np.ndarray, " sentences+1"]  # into the tokens
    document_starts: Int[np.ndarray, " documents+1"]  # into the sentences

    @classmethod
    def from_sizes(
        cls,
        tokens: UInt[np.ndarray, " tokens"],
        sentence_sizes: Int[np.ndarray, " sentences"],
        document_sizes: Int[np.ndarray, " documents"],
    ) -> Self:
        """A sentence's size is in tokens, and a document's in sentences."""
        return cls(tokens, _starts(sentence_sizes), _starts(document_sizes))

    @classmethod
    def join(cls, splits: Sequence["Split"]) -> Self:
        return cls.from_sizes(
            np.concatenate([split.tokens for split in splits]),
            np.concatenate([np.diff(split.sentence_starts) for split in splits]),
            np.concatenate([np.diff(split.document_starts) for split in splits]),
        )

    @property
    def num_documents(self) -> int:
        return len(self.document_starts) - 1

    @property
    def num_sentences(self) -> int:
        return len(self.sentence_starts) - 1

    def document_tokens(self) -> Int[np.ndarray, " documents"]:
        return np.diff(self.sentence_starts[self.document_starts])

    def select(self, kept: Bool[np.ndarray, " documents"]) -> "Split":
        sizes = np.diff(self.document_starts)
        tokens = self.tokens[np.repeat(kept, self.document_tokens())]
        sentences = np.diff(self.sentence_starts)[np.repeat(kept, sizes)]
        return Split.from_sizes(tokens, sentences, sizes[kept])


def _starts(sizes: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n+1"]:
    starts = np.zeros(len(sizes) + 1, OFFSET_DTYPE)
    np.cumsum(sizes, dtype=OFFSET_DTYPE, out=starts[1:])
    return starts
