"""What the model reads: one input, windows over a long text, and rows of several inputs."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from bert_jax.data import packing
from bert_jax.data.examples import Batch
from bert_jax.tokenization import Tokenizer

_TOKENS_PER_SLOT = 8


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Input:
    """`[CLS] A [SEP]` or `[CLS] A [SEP] B [SEP]`."""

    ids: Int[np.ndarray, " s"]
    b_start: int  # the length, if there is no B
    tokens_cut: int = 0
    # A frozen encoder's vectors: for each layer that is read, one array for each encoder.
    features: Sequence[Sequence[Float[np.ndarray, "s h"]]] = ()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def segments(self) -> Int[np.ndarray, " s"]:
        return (np.arange(len(self)) >= self.b_start).astype(np.int32)


def build_input(
    tokenizer: Tokenizer, a: Sequence[int], b: Sequence[int] | None, limit: int
) -> Input:
    """An overlong input loses the end of its longer side."""
    room, b_length = limit - (2 if b is None else 3), 0 if b is None else len(b)
    kept = min(len(a), max(room - b_length, (room + 1) // 2))
    ids = [tokenizer.cls_id, *a[:kept], tokenizer.sep_id]
    if b is not None:
        ids += [*b[: room - kept], tokenizer.sep_id]
    return Input(np.array(ids, np.int32), kept + 2, max(0, len(a) + b_length - room))


def window_starts(size: int, room: int, step: int) -> range:
    """Of windows of `room` tokens that cover `size` tokens. There is always at least one."""
    step = min(step, room)
    return range(0, max(size - room, 0) + step, step)


def slots_in_row(length: int) -> int:
    return max(1, length // _TOKENS_PER_SLOT)


def fill_rows(inputs: Sequence[Input], table: Int[np.ndarray, "b e"], length: int) -> Batch:
    """The arguments of `Bert` for rows that hold the inputs in `table`, one after another."""
    names = ("token_ids", "segment_ids", "mask", "position_ids")
    batch: Batch = {name: np.zeros((len(table), length), np.int32) for name in names}
    batch["cls_positions"] = np.zeros(table.shape, np.int32)
    if features := inputs[0].features:
        width = sum(vectors.shape[1] for vectors in features[0])
        batch["features"] = np.zeros((len(table), length, len(features), width), np.float32)
    for row, indices in enumerate(table):
        start = 0
        for slot, index in enumerate(indices[indices != packing.EMPTY]):
            given = inputs[index]
            place = row, slice(start, start + len(given))
            values = (given.ids, given.segments, slot + 1, np.arange(len(given)))
            for name, value in zip(names, values, strict=True):
                batch[name][place] = value
            for layer, parts in enumerate(given.features):
                np.concatenate(parts, axis=1, out=batch["features"][place][:, layer])
            batch["cls_positions"][row, slot] = start
            start += len(given)
    return batch


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
