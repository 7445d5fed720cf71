"""Pre-training rows as a function of (seed, row number).

The corpus is cut once into chunks, and the chunks are dealt into bins: one to a bin, or several
when packing. Each epoch then draws a third of the bins to split. A whole bin gives one row of true
pairs. A split bin gives two rows of random pairs, one for the fronts of its chunks and one for the
backs. So an epoch has a known length, shows every sentence, and has as many of either label.

A model that reads in one direction gets the same rows unmasked. Every token of text is a target,
predicted from the position before it in that direction.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from bert_jax.data import packing
from bert_jax.data.batches import Batch
from bert_jax.data.corpus import Split
from bert_jax.data.pretraining import pairs
from bert_jax.data.pretraining.chunks import Chunks, cut_chunks
from bert_jax.data.pretraining.full_sentences import FullSentences
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.tokenization import Tokenizer

# From examples and a key for each, to the ids that the model sees and the positions to predict.
Masker = Callable[[pairs.Pairs, Keys], tuple[Int[np.ndarray, "n s"], Bool[np.ndarray, "n s"]]]

# From a target to the position that predicts it.
_TO_PREDICTOR = {"both": 0, "left_to_right": -1, "right_to_left": 1}


class Examples:
    """An endless, seekable stream of rows of one length."""

    def __init__(
        self,
        split: Split,
        tokenizer: Tokenizer,
        rows: RowFormat,
        seq_length: int,
        keys: Keys,
        mask: Masker | None = None,
    ) -> None:
        self.shape = rows.shape(seq_length, tokenizer.template)
        self._split, self._tokenizer, self._keys = split, tokenizer, keys
        self.pad_id = tokenizer.pad_id
        self._mask = mask or (lambda made, keys: rows.masking.apply(made, tokenizer, keys))
        self._copies, self._shift = rows.masking.copies, _TO_PREDICTOR[rows.direction]
        specials, paired = tokenizer.template.pair_size, rows.has_pair_labels
        self._stream = FullSentences(split, tokenizer, seq_length) if rows.full_sentences else None
        self._chunks = (
            self._stream.cut()
            if self._stream
            else cut_chunks(split, seq_length - specials, rows.short_rate, paired, keys.fold("cut"))
        )
        if self.shape.examples == 1:
            self._bins = np.arange(len(self._chunks))[:, None]
        else:
            self._bins = packing.pack(self._chunks.size + specials, seq_length, self.shape.examples)
        self.split_bins = round(len(self._bins) / 3) if rows.nsp else 0
        self._swaps, self.has_both_labels = rows.sop, rows.sop or self.split_bins > 0
        self.rows_per_epoch = len(self._bins) + self.split_bins

    def batch(self, rows: Int[np.ndarray, " b"]) -> Batch:
        """The rows with these numbers."""
        bins, parts, copy_keys = self._locate(rows)
        row, slot = np.nonzero(self._bins[bins] != packing.EMPTY)
        chunks, parts = self._bins[bins[row], slot], parts[row]
        chunk_keys = copy_keys[row].fold("chunk", chunks)
        if self._swaps:
            parts = np.where(chunk_keys.fold("swap").below(2), pairs.SWAPPED, parts)
        made = self._assemble(self._chunks[chunks], parts, chunk_keys)
        template = self._tokenizer.template
        if self._shift:
            # Without a special token at that end, the first token has no position to predict it.
            predictor = np.arange(self.shape.seq_length) + self._shift
            inputs = made.token_ids
            chosen = made.is_text & (predictor >= 0) & (predictor < made.lengths[:, None])
        else:
            inputs, chosen = self._mask(made, chunk_keys.fold("masks", parts))
        if (most := np.bincount(row, chosen.sum(1)).max()) > self.shape.targets:
            raise InputError(
                f"The masking chose {most:.0f} targets in a row of {self.shape.seq_length}, and "
                f"masking.rate leaves room for {self.shape.targets}. Raise it."
            )

        batch = self.shape.empty_batch(len(rows))
        batch["token_ids"][:] = self.pad_id
        batch["nsp_labels"][row, slot] = parts != pairs.WHOLE
        batch["nsp_weights"][row, slot] = 1
        offset = _offsets_in_row(made.lengths, slot)
        example, position = np.nonzero(np.arange(self.shape.seq_length) < made.lengths[:, None])
        place = row[example], offset[example] + position
        batch["token_ids"][place] = inputs[example, position]
        batch["segment_ids"][place] = made.segment_ids[example, position] * template.b_segment
        batch["mask"][place] = slot[example] + 1
        if self.shape.examples > 1:
            batch["position_ids"][place] = position
            batch["cls_positions"][row, slot] = offset

        example, position = np.nonzero(chosen)
        place = row[example], _offsets_in_row(chosen.sum(1), slot)[example] + _ranks(chosen)
        batch["mlm_positions"][place] = offset[example] + position + self._shift
        batch["mlm_labels"][place] = made.token_ids[example, position]
        batch["mlm_weights"][place] = 1
        return batch

    def _assemble(self, chunks: Chunks, parts: Int[np.ndarray, " n"], keys: Keys) -> pairs.Pairs:
        if self._stream:
            return self._stream.assemble(chunks, keys)
        a, b = pairs.choose_spans(self._split, chunks, parts, keys)
        return pairs.assemble(self._split, a, b, self._tokenizer, self.shape.seq_length)

    def _locate(
        self, rows: Int[np.ndarray, " b"]
    ) -> tuple[Int[np.ndarray, " b"], Int[np.ndarray, " b"], Keys]:
        """Each row's bin, the part of it that the row shows, and the keys of its epoch's draws."""
        epoch, place = np.divmod(rows, self.rows_per_epoch)
        copies, num_bins = self._copies, len(self._bins)
        copy_keys = self._keys.fold("copy", epoch if copies is None else epoch % copies)
        # An epoch in order: the fronts of the split bins, the whole bins, then the backs.
        entry = self._keys.fold("order", epoch).permute(place, self.rows_per_epoch)
        is_part = [entry < self.split_bins, entry >= num_bins]
        parts = np.select(is_part, [pairs.FRONT, pairs.BACK], pairs.WHOLE)
        return copy_keys.fold("split").permute(entry % num_bins, num_bins), parts, copy_keys


def _offsets_in_row(
    sizes: Int[np.ndarray, " n"], slot: Int[np.ndarray, " n"]
) -> Int[np.ndarray, " n"]:
    """The summed sizes of the examples that come before each one in its row."""
    before = np.cumsum(sizes) - sizes
    return before - before[np.arange(len(sizes)) - slot]


def _ranks(chosen: Bool[np.ndarray, "n s"]) -> Int[np.ndarray, " chosen"]:
    return np.cumsum(chosen, axis=1)[chosen] - 1
