"""Cutting documents into chunks: runs of consecutive sentences that fill one example."""

import dataclasses

import numpy as np
from jaxtyping import Int

from bert_jax.data.corpus import Split
from bert_jax.data.randomness import Keys

# All documents are walked at once, a chunk at a time. Cutting long ones here keeps the walk short.
SENTENCES_PER_WALK = 4096


@dataclasses.dataclass(frozen=True)
class Chunks:
    first: Int[np.ndarray, " chunks"]  # sentence
    count: Int[np.ndarray, " chunks"]  # of sentences
    size: Int[np.ndarray, " chunks"]  # the most tokens that A and B keep of them

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, index: Int[np.ndarray, " n"]) -> "Chunks":
        return Chunks(self.first[index], self.count[index], self.size[index])


def cut_chunks(split: Split, room: int, short_rate: float, nsp: bool, keys: Keys) -> Chunks:
    """Puts every sentence in a chunk, of which an example keeps at most `room` tokens.

    With `nsp` each chunk has two sentences or more, so that either label is possible. A lone last
    sentence is then paired with the one before it, and one-sentence documents are left out.
    """
    starts, fewest = split.sentence_starts, 2 if nsp else 1
    cursor, stop = _walks(split, fewest)
    found = [np.zeros((3, 0), np.int64)]
    while len(cursor):
        first = np.minimum(cursor, stop - fewest)
        target = _targets(room, short_rate, keys.fold(cursor)) if short_rate else room
        end = np.searchsorted(starts, starts[first] + target).clip(first + fewest, stop)
        found.append(np.stack([first, end - first, np.minimum(starts[end] - starts[first], room)]))
        cursor, stop = end[end < stop], stop[end < stop]
    first, count, size = np.concatenate(found, axis=1)
    return Chunks(first.copy(), count.astype(np.int32), size.astype(np.int32))


def _targets(room: int, short_rate: float, keys: Keys) -> Int[np.ndarray, " w"]:
    is_short = keys.fold("short").uniform() < short_rate
    return np.where(is_short, 2 + keys.fold("length").below(room - 1), room)


def _walks(split: Split, fewest: int) -> tuple[Int[np.ndarray, " w"], Int[np.ndarray, " w"]]:
    """The first sentence of each stretch to walk, and the one after its last."""
    first, stop = split.document_starts[:-1], split.document_starts[1:]
    stretches = np.where(stop - first >= fewest, -((first - stop) // SENTENCES_PER_WALK), 0)
    number = np.arange(stretches.sum()) - np.repeat(np.cumsum(stretches) - stretches, stretches)
    cursor = np.repeat(first, stretches) + number * SENTENCES_PER_WALK
    return cursor, np.minimum(cursor + SENTENCES_PER_WALK, np.repeat(stop, stretches))
