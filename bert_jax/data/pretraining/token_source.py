"""Rows from sequences of token ids that the user's own code gives, without a corpus."""

import hashlib
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from bert_jax.config.schema import value_at
from bert_jax.data.batches import Batch
from bert_jax.data.pretraining.pairs import empty_pairs
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.pretraining.row_layout import lay_out
from bert_jax.data.pretraining.source import DataSource, RowRecipe
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.tokenization import SPECIAL_TOKENS, Tokenizer, WordPiece

_SAMPLED, _SAMPLED_LENGTH = 256, 64


class TokenSource(DataSource):
    """Override `token_ids`. The run shuffles the examples, adds special tokens and masks them."""

    vocab_size: ClassVar[int] = 1_000  # of the default tokenizer

    def token_ids(self, split: str, number: int, length: int) -> ArrayLike:
        """An example of "train" or "heldout": at most `length` ids, the same at every call."""
        raise NotImplementedError

    def size(self, split: str) -> int:
        """The number of examples. By default there are too many to repeat in training."""
        return 2**40 if split == "train" else 1_024

    def tokenizer(self) -> Tokenizer:
        """By default, ids 0 to 4 are BERT's special tokens, and every other is its own word."""
        words = map(str, range(len(SPECIAL_TOKENS), self.vocab_size))
        return WordPiece([*SPECIAL_TOKENS, *words], lowercase=False, strip_accents=False)

    def fingerprint(self) -> str:
        """By default, a digest of the sizes and of examples from all over each split."""
        digest = hashlib.sha256()
        for split in ("train", "heldout"):
            digest.update(str(size := self.size(split)).encode())
            for number in range(0, size, -(-size // _SAMPLED) or 1):
                digest.update(
                    np.asarray(self.token_ids(split, number, _SAMPLED_LENGTH), "<i8").data
                )
        return digest.hexdigest()[:16]

    def open(self, rows: RowFormat) -> Sequence["_Sequences"]:
        if rows.has_pair_labels or rows.pack or value_at(self.config, "data.weights"):
            raise InputError(
                f"data.source={value_at(self.config, 'data.source')} gives one text for each row, "
                "so it needs objective.nsp=False, objective.sop=False, data.pack=False and no "
                "data.weights."
            )
        return [_Sequences(self)]


class _Sequences:
    """A `TokenSource` as the run's one dataset."""

    num_tokens = 1
    token_counts: Int[np.ndarray, " v"] | None = None

    def __init__(self, source: TokenSource) -> None:
        self._source, self.name = source, value_at(source.config, "data.source")
        self.fingerprint, self.has_heldout = source.fingerprint(), source.size("heldout") > 0

    def training_rows(self, recipe: RowRecipe, keys: Keys) -> "_Rows":
        return _Rows(self._source, "train", recipe, keys)

    def heldout_rows(self, recipe: RowRecipe, keys: Keys) -> "_Rows":
        return _Rows(self._source, "heldout", recipe, keys)


class _Rows:
    def __init__(self, source: TokenSource, split: str, recipe: RowRecipe, keys: Keys) -> None:
        self._source, self._split, self._recipe, self._keys = source, split, recipe, keys
        self.shape = recipe.rows.shape(recipe.seq_length, recipe.tokenizer.template)
        self.rows_per_epoch = source.size(split)
        self._example(0)  # A mistake shows before anything compiles.

    def batch(self, rows: Int[np.ndarray, " b"]) -> Batch:
        tokenizer, row_format, seq_length, mask = self._recipe
        epochs, places = np.divmod(rows, self.rows_per_epoch)
        numbers = self._keys.fold("order", epochs).permute(places, self.rows_per_epoch)
        texts = [self._example(number) for number in numbers.tolist()]
        lengths, zeros = np.array([len(text) for text in texts]), np.zeros_like(rows)
        examples = empty_pairs(lengths, zeros, tokenizer, seq_length)
        examples.token_ids[examples.is_text] = np.concatenate(texts)
        copy = epochs % row_format.masking.copies if row_format.masking.copies else epochs
        keys, slots = self._keys.fold("masks", copy, numbers), (np.arange(len(rows)), zeros)
        return lay_out(examples, slots, keys, len(rows), tokenizer, row_format, mask)

    def _example(self, number: int) -> Int[np.ndarray, " s"]:
        tokenizer = self._recipe.tokenizer
        room = self._recipe.seq_length - tokenizer.template.single_size
        ids = np.asarray(self._source.token_ids(self._split, number, room))
        is_valid = ids.ndim == 1 and 0 < len(ids) <= room and ids.dtype.kind in "iu"
        if not (is_valid and 0 <= ids.min() <= ids.max() < tokenizer.vocab_size):
            raise InputError(
                f"data.source: example {number} of {self._split} must be 1 to {room} whole numbers "
                f"from 0 to {tokenizer.vocab_size - 1}, but it is "
                f"{np.array2string(ids, threshold=8)} of shape {ids.shape}."
            )
        return ids
