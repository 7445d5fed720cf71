"""The rows of a corpus that is held in memory, as a function of (seed, row number).

The corpus is cut once into chunks, which are put into bins: one chunk per bin, or several when
packing. For next-sentence prediction, each epoch splits a random third of the bins. A whole bin
gives one row of true pairs. A split bin gives two rows of random pairs, one from the fronts of its
chunks and one from the backs. So an epoch has a known length, contains every sentence, and has
equally many of both labels.
"""

import numpy as np
from jaxtyping import Int

from bert_jax.data import packing
from bert_jax.data.batches import Batch
from bert_jax.data.corpus import Split
from bert_jax.data.pretraining import pairs
from bert_jax.data.pretraining.chunks import Chunks, cut_chunks
from bert_jax.data.pretraining.full_sentences import FullSentences
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.pretraining.row_layout import Masker, lay_out
from bert_jax.data.randomness import Keys
from bert_jax.tokenization import Tokenizer


class Examples:
    """An endless, seekable stream of rows of one length."""

    pair_weight = 1  # each pair's value in `nsp_weights`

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
        self._mask = mask or (lambda texts, keys: rows.masking.apply(texts, tokenizer, keys))
        self._rows, self._copies = rows, rows.masking.copies
        specials, paired = tokenizer.template.pair_size, rows.has_pair_labels
        self._full_sentences = (
            FullSentences(split, tokenizer, seq_length) if rows.full_sentences else None
        )
        self._chunks = (
            self._full_sentences.cut()
            if self._full_sentences
            else cut_chunks(split, seq_length - specials, rows.short_rate, paired, keys.fold("cut"))
        )
        if self.shape.examples == 1:
            self._bins = np.arange(len(self._chunks))[:, None]
        else:
            self._bins = packing.pack(self._chunks.size + specials, seq_length, self.shape.examples)
        self.split_bins = round(len(self._bins) / 3) if rows.nsp else 0
        self.rows_per_epoch = len(self._bins) + self.split_bins

    def batch(self, rows: Int[np.ndarray, " b"]) -> Batch:
        """Returns the rows with these numbers."""
        bins, parts, copy_keys = self._locate(rows)
        row, slot = np.nonzero(self._bins[bins] != packing.EMPTY)
        chunks, parts = self._bins[bins[row], slot], parts[row]
        chunk_keys = copy_keys[row].fold("chunk", chunks)
        if self._rows.sop:
            parts = np.where(chunk_keys.fold("swap").below(2), pairs.SWAPPED, parts)
        texts = self._assemble(self._chunks[chunks], parts, chunk_keys)
        keys = chunk_keys.fold("masks", parts)
        places = row, slot
        batch = lay_out(texts, places, keys, len(rows), self._tokenizer, self._rows, self._mask)
        batch["nsp_labels"][places] = parts != pairs.WHOLE
        batch["nsp_weights"][places] = self.pair_weight
        return batch

    def _assemble(self, chunks: Chunks, parts: Int[np.ndarray, " n"], keys: Keys) -> pairs.Pairs:
        if self._full_sentences:
            return self._full_sentences.assemble(chunks, keys)
        a, b = pairs.choose_spans(self._split, chunks, parts, keys)
        return pairs.assemble(self._split, a, b, self._tokenizer, self.shape.seq_length)

    def _locate(
        self, rows: Int[np.ndarray, " b"]
    ) -> tuple[Int[np.ndarray, " b"], Int[np.ndarray, " b"], Keys]:
        """Returns each row's bin, its part (WHOLE, FRONT or BACK) and its epoch's random keys."""
        epoch, place = np.divmod(rows, self.rows_per_epoch)
        copies, num_bins = self._copies, len(self._bins)
        copy_keys = self._keys.fold("copy", epoch if copies is None else epoch % copies)
        # Before shuffling, an epoch lists the split bins' fronts, the whole bins, then the backs.
        entry = self._keys.fold("order", epoch).permute(place, self.rows_per_epoch)
        is_part = [entry < self.split_bins, entry >= num_bins]
        parts = np.select(is_part, [pairs.FRONT, pairs.BACK], pairs.WHOLE)
        return copy_keys.fold("split").permute(entry % num_bins, num_bins), parts, copy_keys
