"""The model's inputs: one text or pair, windows over a long text, and packed rows."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, Int

from bert_jax.data import packing
from bert_jax.data.batches import Batch
from bert_jax.tokenization import Tokenizer

T = TypeVar("T", bound=Any)
_TOKENS_PER_SLOT = 8


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Input:
    """One tokenized text or pair, with its special tokens."""

    ids: Int[np.ndarray, " s"]
    b_start: int  # where the second text starts, or the length if there is none
    tokens_cut: int = 0
    # A frozen encoder's vectors: for each layer that is read, one array for each encoder.
    features: Sequence[Sequence[Float[np.ndarray, "s h"]]] = ()
    b_segment: int = 1
    unpooled: int | None = None  # how many of the first tokens are left out of the text's vector

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def segments(self) -> Int[np.ndarray, " s"]:
        return (np.arange(len(self)) >= self.b_start).astype(np.int32) * self.b_segment


def build_input(
    tokenizer: Tokenizer, a: Sequence[int], b: Sequence[int] | None, limit: int
) -> Input:
    """Adds the special tokens. Past `limit`, it truncates the longer of the two texts."""
    ids, b_start, tokens_cut = tokenizer.template.join(a, b, limit)
    if not ids:  # An empty text, and a template without special tokens.
        ids, b_start = [tokenizer.pad_id], 1
    return Input(np.array(ids, np.int32), b_start, tokens_cut, (), tokenizer.template.b_segment)


def window_starts(size: int, room: int, step: int) -> range:
    """Returns the starts of windows of `room` tokens that cover `size` tokens: at least one."""
    step = min(step, room)
    return range(0, max(size - room, 0) + step, step)


def slots_in_row(length: int) -> int:
    """Returns the most inputs that a packed row of this length may hold."""
    return max(1, length // _TOKENS_PER_SLOT)


def fill_rows(inputs: Sequence[Input], table: Int[np.ndarray, "b e"], length: int) -> Batch:
    """Returns the arguments of `Bert`. Each row of `table` lists the inputs to pack into a row."""
    names = ("token_ids", "segment_ids", "mask", "position_ids")
    batch: Batch = {name: np.zeros((len(table), length), np.int32) for name in names}
    batch["cls_positions"] = np.zeros(table.shape, np.int32)
    if inputs[0].unpooled is not None:  # Either all inputs have this count, or none has.
        batch["unpooled"] = np.zeros(table.shape, np.int32)
    if features := inputs[0].features:
        width = sum(vectors.shape[1] for vectors in features[0])
        batch["features"] = np.zeros((len(table), length, len(features), width), np.float32)
    for row, indices in enumerate(table):
        start = 0
        for slot, index in enumerate(indices[indices != packing.EMPTY]):
            sequence = inputs[index]
            place = row, slice(start, start + len(sequence))
            values = (sequence.ids, sequence.segments, slot + 1, np.arange(len(sequence)))
            for name, value in zip(names, values, strict=True):
                batch[name][place] = value
            for layer, parts in enumerate(sequence.features):
                np.concatenate(parts, axis=1, out=batch["features"][place][:, layer])
            batch["cls_positions"][row, slot] = start
            if sequence.unpooled:
                batch["unpooled"][row, slot] = sequence.unpooled
            start += len(sequence)
    return batch


def in_groups(items: Iterable[T], tokens: int) -> Iterator[list[T]]:
    """Yields groups whose `input`s have about that many tokens. The last may be empty."""
    group, size = [], 0
    for item in items:
        group.append(item)
        if (size := size + len(item.input)) >= tokens:
            yield group
            group, size = [], 0
    yield group


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
