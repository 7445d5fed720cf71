"""Cutting documents into chunks: runs of consecutive sentences that fill one example."""

import dataclasses

import numpy as np
from jaxtyping import Int

from bert_jax.data.corpus import Split
from bert_jax.data.randomness import Keys

# Each pass of the loop cuts one chunk from every document. Long documents are first split into
# sections of this many sentences, which bounds the number of passes.
SENTENCES_PER_SECTION = 4096


@dataclasses.dataclass(frozen=True)
class Chunks:
    first: Int[np.ndarray, " chunks"]  # the index of the first sentence
    count: Int[np.ndarray, " chunks"]  # the number of sentences
    size: Int[np.ndarray, " chunks"]  # the most tokens that segments A and B may have together

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, index: Int[np.ndarray, " n"]) -> "Chunks":
        return Chunks(self.first[index], self.count[index], self.size[index])


def cut_chunks(split: Split, max_tokens: int, short_rate: float, nsp: bool, keys: Keys) -> Chunks:
    """Puts every sentence in a chunk, of which an example keeps at most `max_tokens` tokens.

    With `nsp` each chunk has two sentences or more, so that either label is possible. A lone last
    sentence is then paired with the one before it, and one-sentence documents are left out.
    """
    starts, min_sentences = split.sentence_starts, 2 if nsp else 1
    cursor, stop = _sections(split, min_sentences)
    found = [np.zeros((3, 0), np.int64)]
    while len(cursor):
        first = np.minimum(cursor, stop - min_sentences)
        target = (
            _target_lengths(max_tokens, short_rate, keys.fold(cursor)) if short_rate else max_tokens
        )
        end = np.searchsorted(starts, starts[first] + target).clip(first + min_sentences, stop)
        found.append(
            np.stack([first, end - first, np.minimum(starts[end] - starts[first], max_tokens)])
        )
        cursor, stop = end[end < stop], stop[end < stop]
    first, count, size = np.concatenate(found, axis=1)
    return Chunks(first.copy(), count.astype(np.int32), size.astype(np.int32))


def _target_lengths(max_tokens: int, short_rate: float, keys: Keys) -> Int[np.ndarray, " w"]:
    is_short = keys.fold("short").uniform() < short_rate
    return np.where(is_short, 2 + keys.fold("length").below(max_tokens - 1), max_tokens)


def _sections(
    split: Split, min_sentences: int
) -> tuple[Int[np.ndarray, " w"], Int[np.ndarray, " w"]]:
    """Returns the start and the exclusive end of each section, as sentence indices."""
    first, stop = split.document_starts[:-1], split.document_starts[1:]
    sections = np.where(
        stop - first >= min_sentences, -((first - stop) // SENTENCES_PER_SECTION), 0
    )
    number = np.arange(sections.sum()) - np.repeat(np.cumsum(sections) - sections, sections)
    cursor = np.repeat(first, sections) + number * SENTENCES_PER_SECTION
    return cursor, np.minimum(cursor + SENTENCES_PER_SECTION, np.repeat(stop, sections))
