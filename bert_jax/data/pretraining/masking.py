"""The paper's masking: choose 15% of the tokens to predict, and hide most of them.

It runs in NumPy on the host, on b examples of length s. `Pairs` holds them as padded rows of
`[CLS] A [SEP] B [SEP]`, and its `is_text` is false at the special tokens and the padding.

`Keys` is an array of random keys, so an example with the same key always gets the same mask.
`spread` makes a key for each token, `fold` makes an independent one by a name, and `bits`,
`uniform` and `below` turn keys into random numbers.
"""

import numpy as np
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike

from bert_jax.config.kinds import COUNT, FRACTION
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
    # It makes the data reuse its keys. Google's code wrote 10 masked copies of its corpus.
    copies: int | None = key(
        None, COUNT, "Cycle through this many fixed sets of pairs and masks. None: always fresh."
    )

    def apply(
        self, pairs: Pairs, tokenizer: Tokenizer, keys: Keys
    ) -> tuple[Int[np.ndarray, "b s"], Bool[np.ndarray, "b s"]]:
        """The ids that the model sees, and which positions it must predict."""
        token_keys = keys.spread(pairs.token_ids.shape[1])
        chosen, draw_keys = self.choose(pairs, tokenizer, keys, token_keys)
        chosen_keys, draw = token_keys[chosen], draw_keys[chosen].fold("fate").uniform()
        ordinary = tokenizer.ordinary_ids
        random_ids = ordinary[chosen_keys.fold("replacement").below(len(ordinary))]
        inputs = pairs.token_ids.copy()
        inputs[chosen] = np.select(
            [draw < self.mask, draw < self.mask + self.random],
            [tokenizer.mask_id, random_ids],
            inputs[chosen],
        )
        return inputs, chosen

    def choose(
        self, pairs: Pairs, tokenizer: Tokenizer, keys: Keys, token_keys: Keys
    ) -> tuple[Bool[np.ndarray, "b s"], Keys]:
        """The targets: in a random order of each example's text tokens, the first 15%.

        It also returns the keys for the draw between masking, replacing and keeping. Here each
        token has its own. A subclass may give the tokens of a span one key.
        """
        order = np.argsort(token_keys.bits, axis=1)
        is_text = np.take_along_axis(pairs.is_text, order, axis=1)
        counts = target_count(pairs.lengths, self.rate)[:, None]
        chosen = np.zeros_like(is_text)
        np.put_along_axis(chosen, order, is_text & (is_text.cumsum(axis=1) <= counts), axis=1)
        return chosen, token_keys
