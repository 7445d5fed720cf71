"""The paper's masking: choose 15% of the tokens to predict, and hide most of them.

It runs in NumPy on the host. A `Keys` holds a random number for each example or token, so the same
example with the same key always gets the same mask.
"""

import numpy as np
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike

from bert_jax.config.kinds import COUNT, FRACTION, SWITCH
from bert_jax.config.schema import PRETRAINING, key, settings
from bert_jax.data.pretraining.pairs import Pairs
from bert_jax.data.randomness import Keys
from bert_jax.tokenization import Tokenizer


def target_count(length: ArrayLike, rate: float) -> Int[np.ndarray, "..."]:
    """The number of targets in an example of this length, `[CLS]` and `[SEP]` counted."""
    return np.maximum(1, np.round(rate * np.asarray(length))).astype(np.int64)


@settings("masking", read_in=PRETRAINING)
class Masking:
    rate: float = key(0.15, FRACTION, "Fraction of an example's tokens that are chosen as targets.")
    mask: float = key(0.8, FRACTION, "Fraction of the chosen tokens that become `[MASK]`.")
    random: float = key(0.1, FRACTION, "Fraction that become a random token. The rest stay.")
    whole_word: bool = key(False, SWITCH, "Choose a word's pieces together.")
    copies: int | None = key(
        None, COUNT, "Cycle through this many fixed sets of pairs and masks. None: always fresh."
    )

    def apply(
        self, pairs: Pairs, tokenizer: Tokenizer, keys: Keys
    ) -> tuple[Int[np.ndarray, "n s"], Bool[np.ndarray, "n s"]]:
        """The ids that the model sees, and which positions it must predict."""
        token_keys = keys.spread(pairs.token_ids.shape[1])
        chosen, fate_keys = self.choose(pairs, tokenizer, keys, token_keys)
        chosen_keys, fate = token_keys[chosen], fate_keys[chosen].fold("fate").uniform()
        ordinary = tokenizer.ordinary_ids
        random_ids = ordinary[chosen_keys.fold("replacement").below(len(ordinary))]
        inputs = pairs.token_ids.copy()
        inputs[chosen] = np.select(
            [fate < self.mask, fate < self.mask + self.random],
            [tokenizer.mask_id, random_ids],
            inputs[chosen],
        )
        return inputs, chosen

    def choose(
        self, pairs: Pairs, tokenizer: Tokenizer, keys: Keys, token_keys: Keys
    ) -> tuple[Bool[np.ndarray, "n s"], Keys]:
        """The targets, and the keys that decide whether each is masked, replaced or kept."""
        starts = word_starts(pairs, tokenizer) if self.whole_word else pairs.is_text
        counts = target_count(pairs.lengths, self.rate)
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
    """Takes words in random order, passing over any that would exceed the row's count.

    `starts` marks each word's first token. If it marks every token, this picks single tokens.
    """
    rows, length = is_text.shape
    # Each token's word goes by the position of its first piece, counted over the whole array.
    word = np.maximum.accumulate(np.where(starts.ravel(), np.arange(rows * length), 0))
    sizes = np.bincount(word[is_text.ravel()], minlength=rows * length)
    order = np.argsort(keys.bits, axis=1) + length * np.arange(rows)[:, None]
    waiting, room = sizes[order], counts[:, None].copy()
    taken = np.zeros(rows * length, bool)
    while (waiting := np.where(waiting <= room, waiting, 0)).any():
        fits = (waiting > 0) & (np.cumsum(waiting, axis=1) <= room)
        taken[order[fits]] = True
        room -= (waiting * fits).sum(axis=1, keepdims=True)
        waiting[fits] = 0
    return taken[word].reshape(rows, length) & is_text
