"""Whole-word masking: a word's pieces are all targets, or none is."""

import numpy as np
from jaxtyping import Bool, Int

from bert_jax.config.kinds import SWITCH
from bert_jax.config.schema import PRETRAINING, key, settings
from bert_jax.data.pretraining.masking import Masking, target_count
from bert_jax.data.pretraining.pairs import Pairs
from bert_jax.data.randomness import Keys
from bert_jax.tokenization import Tokenizer


@settings("masking", read_in=PRETRAINING)
class WholeWordMasking(Masking):
    whole_word: bool = key(False, SWITCH, "Choose a word's pieces together.")

    def choose(
        self, pairs: Pairs, tokenizer: Tokenizer, keys: Keys, token_keys: Keys
    ) -> tuple[Bool[np.ndarray, "n s"], Keys]:
        if not self.whole_word:
            return super().choose(pairs, tokenizer, keys, token_keys)
        starts, counts = word_starts(pairs, tokenizer), target_count(pairs.lengths, self.rate)
        return _choose_words(pairs.is_text, starts, counts, token_keys), token_keys


def word_starts(pairs: Pairs, tokenizer: Tokenizer) -> Bool[np.ndarray, "n s"]:
    """The first piece of each word. A word that truncation cut begins wherever its text does."""
    after_special = ~np.roll(pairs.is_text, 1, axis=1)
    return pairs.is_text & (tokenizer.word_starts(pairs.token_ids) | after_special)


def _choose_words(
    is_text: Bool[np.ndarray, "n s"],
    starts: Bool[np.ndarray, "n s"],
    counts: Int[np.ndarray, " n"],
    keys: Keys,
) -> Bool[np.ndarray, "n s"]:
    """Takes words in random order, passing over any that would exceed the row's count."""
    rows, length = is_text.shape
    # A word's id is the index of its first piece in the flattened array.
    word = np.maximum.accumulate(np.where(starts.ravel(), np.arange(rows * length), 0))
    sizes = np.bincount(word[is_text.ravel()], minlength=rows * length)
    order = np.argsort(keys.bits, axis=1) + length * np.arange(rows)[:, None]
    candidates, left = sizes[order], counts[:, None].copy()
    taken = np.zeros(rows * length, bool)
    # Each pass drops the words that no longer fit, and takes the next ones for as long as they do.
    while (candidates := np.where(candidates <= left, candidates, 0)).any():
        fits = (candidates > 0) & (np.cumsum(candidates, axis=1) <= left)
        taken[order[fits]] = True
        left -= (candidates * fits).sum(axis=1, keepdims=True)
        candidates[fits] = 0
    return taken[word].reshape(rows, length) & is_text
