"""SpanBERT's targets (Joshi et al., 2020): runs of whole words, of geometric length."""

import numpy as np
from jaxtyping import Bool, Int

from bert_jax.config.kinds import SWITCH
from bert_jax.config.schema import PRETRAINING, key, settings
from bert_jax.data.pretraining import whole_words
from bert_jax.data.pretraining.masking import target_count
from bert_jax.data.pretraining.pairs import Pairs
from bert_jax.data.randomness import Keys
from bert_jax.tokenization import Tokenizer

_LENGTH_WEIGHTS = 0.8 ** np.arange(10)  # for spans of 1 to 10 words
_LENGTH_CDF = np.cumsum(_LENGTH_WEIGHTS / _LENGTH_WEIGHTS.sum())[:-1]
_EXTRA_ATTEMPTS = 8  # to make up for drawn spans that fit nowhere

NO_SPAN = -1


@settings("masking", read_in=PRETRAINING)
class SpanMasking(whole_words.WholeWordMasking):
    spans: bool = key(False, SWITCH, "Choose runs of 1 to 10 whole words, as SpanBERT does.")

    def choose(
        self, pairs: Pairs, tokenizer: Tokenizer, keys: Keys, token_keys: Keys
    ) -> tuple[Bool[np.ndarray, "n s"], Keys]:
        """Chooses spans. A span's tokens share one key, so all are masked, replaced or kept."""
        if not self.spans:
            return super().choose(pairs, tokenizer, keys, token_keys)
        counts = target_count(pairs.lengths, self.rate)
        word_starts = whole_words.word_starts(pairs, tokenizer)
        starts = choose_spans(pairs.is_text, word_starts, counts, keys)
        return starts != NO_SPAN, Keys(np.take_along_axis(token_keys.bits, starts, axis=1))


def choose_spans(
    is_text: Bool[np.ndarray, "n s"],
    word_starts: Bool[np.ndarray, "n s"],
    counts: Int[np.ndarray, " n"],
    keys: Keys,
) -> Int[np.ndarray, "n s"]:
    """Returns for each token the position at which its span starts, or NO_SPAN.

    A length is drawn first, and then a place among all that are free. Redrawing both on an overlap
    would favour short spans. A span that would exceed its row's count loses its last words.
    """
    rows, length = is_text.shape
    place = np.arange(length)
    # These arrays are indexed by word. Entries past a row's last word have size 0.
    firsts = np.sort(np.where(word_starts, place, length), axis=1)
    word = np.cumsum(word_starts, axis=1) - 1 + length * np.arange(rows)[:, None]
    sizes = np.bincount(word[is_text], minlength=rows * length).reshape(rows, length)
    ends = firsts + sizes

    spans, budget = np.full((rows, length), NO_SPAN), counts.copy()
    for attempt in range(int(counts.max(initial=0)) + _EXTRA_ATTEMPTS):
        if not len(active := np.flatnonzero((budget > 0) & (attempt < counts + _EXTRA_ATTEMPTS))):
            break
        draws = keys[active].fold("span", attempt)
        words = 1 + np.searchsorted(_LENGTH_CDF, draws.fold("length").uniform())
        last = np.minimum(place + words[:, None] - 1, length - 1)
        begin, end = firsts[active], np.take_along_axis(ends[active], last, axis=1)
        free = np.pad(
            np.cumsum(is_text[active] & (spans[active] == NO_SPAN), axis=1), ((0, 0), (1, 0))
        )
        inside = np.take_along_axis(free, end, axis=1) - np.take_along_axis(free, begin, axis=1)
        fits = (inside == end - begin) & (np.take_along_axis(sizes[active], last, axis=1) > 0)
        fits &= place + words[:, None] <= length

        rank = draws.fold("start").below(np.maximum(fits.sum(axis=1), 1))
        chosen = np.arange(len(active)), (np.cumsum(fits, axis=1) > rank[:, None]).argmax(axis=1)
        start, limit = begin[chosen], np.minimum(end[chosen], begin[chosen] + budget[active])
        stop = np.where(
            (ends[active] <= limit[:, None]) & (sizes[active] > 0), ends[active], 0
        ).max(axis=1)
        taken = fits.any(axis=1)[:, None] & (place >= start[:, None]) & (place < stop[:, None])
        spans[active] = np.where(taken, start[:, None], spans[active])
        budget[active] -= taken.sum(axis=1)
    return spans
