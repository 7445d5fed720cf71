"""Masking examples, and placing them in the rows of a batch.

A model that reads in one direction gets the same rows unmasked. Every token of text is then a
target, predicted from the position before it in that direction.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from bert_jax.data.batches import Batch
from bert_jax.data.pretraining.pairs import Pairs
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.tokenization import Tokenizer

# From examples and a key for each, to the ids that the model sees and the positions to predict.
Masker = Callable[[Pairs, Keys], tuple[Int[np.ndarray, "n s"], Bool[np.ndarray, "n s"]]]

# From a target to the position that predicts it.
_TO_PREDICTOR = {"both": 0, "left_to_right": -1, "right_to_left": 1}


def lay_out(
    examples: Pairs,
    places: tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]],
    keys: Keys,
    num_rows: int,
    tokenizer: Tokenizer,
    rows: RowFormat,
    mask: Masker,
) -> Batch:
    """`places` has each example's row and its slot in that row. The NSP arrays are left at 0."""
    (row, slot), length = places, examples.token_ids.shape[1]
    shape, shift = rows.shape(length, tokenizer.template), _TO_PREDICTOR[rows.direction]
    if shift:
        # Without a special token at that end, the first token has no position to predict it.
        predictor, inputs = np.arange(length) + shift, examples.token_ids
        chosen = examples.is_text & (predictor >= 0) & (predictor < examples.lengths[:, None])
    else:
        inputs, chosen = mask(examples, keys)
    if (most := np.bincount(row, chosen.sum(1)).max()) > shape.targets:
        raise InputError(
            f"The masking chose {most:.0f} targets in a row of {length}, and masking.rate leaves "
            f"room for {shape.targets}. Raise it."
        )

    batch, offset = shape.empty_batch(num_rows), _offsets_in_row(examples.lengths, slot)
    batch["token_ids"][:] = tokenizer.pad_id
    example, position = np.nonzero(np.arange(length) < examples.lengths[:, None])
    place = row[example], offset[example] + position
    batch["token_ids"][place] = inputs[example, position]
    batch["segment_ids"][place] = (
        examples.segment_ids[example, position] * tokenizer.template.b_segment
    )
    batch["mask"][place] = slot[example] + 1
    if shape.examples > 1:
        batch["position_ids"][place] = position
        batch["cls_positions"][row, slot] = offset

    example, position = np.nonzero(chosen)
    place = row[example], _offsets_in_row(chosen.sum(1), slot)[example] + _ranks(chosen)
    batch["mlm_positions"][place] = offset[example] + position + shift
    batch["mlm_labels"][place] = examples.token_ids[example, position]
    batch["mlm_weights"][place] = 1
    return batch


def unmasked_rows(batch: Batch, tokenizer: Tokenizer) -> Pairs:
    """Returns the text of a batch as it was before masking. Each row counts as one example."""
    ids, (row, slot) = batch["token_ids"].copy(), batch["mlm_weights"].nonzero()
    ids[row, batch["mlm_positions"][row, slot]] = batch["mlm_labels"][row, slot]
    is_real, special = batch["mask"] > 0, [*tokenizer.template.token_ids, tokenizer.sep_id]
    return Pairs(ids, batch["segment_ids"], is_real.sum(axis=1), is_real & ~np.isin(ids, special))


def listed_targets(
    rows: Pairs, chosen: Bool[np.ndarray, "b s"], room: int
) -> Int[np.ndarray, "3 b room"]:
    """Returns the positions, labels and weights of the chosen tokens, as a batch has them."""
    listed, (row, position) = np.zeros((3, len(chosen), room), np.int32), np.nonzero(chosen)
    listed[:, row, _ranks(chosen)] = position, rows.token_ids[row, position], np.ones_like(row)
    return listed


def _offsets_in_row(
    sizes: Int[np.ndarray, " n"], slot: Int[np.ndarray, " n"]
) -> Int[np.ndarray, " n"]:
    """The summed sizes of the examples that come before each one in its row."""
    before = np.cumsum(sizes) - sizes
    return before - before[np.arange(len(sizes)) - slot]


def _ranks(chosen: Bool[np.ndarray, "n s"]) -> Int[np.ndarray, " chosen"]:
    return np.cumsum(chosen, axis=1)[chosen] - 1
