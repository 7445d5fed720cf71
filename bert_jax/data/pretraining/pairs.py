"""Turning chunks into pairs of segments, A and B, with the tokenizer's special tokens."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from bert_jax.data.corpus import Split
from bert_jax.data.pretraining.chunks import Chunks
from bert_jax.data.randomness import Keys
from bert_jax.tokenization import Tokenizer

Numbers = Int[np.ndarray, " n"]

# A chunk is split at a random sentence into a front and a back. An example uses them in four ways:
WHOLE = 0  # A is the front and B is the back: label 0
FRONT = 1  # A is the front and B is from another document: label 1
BACK = 2  # A is the back and B is from another document: label 1
SWAPPED = 3  # A is the back and B is the front: label 1, in sentence-order prediction

_CANDIDATES = 8  # random passages drawn for each B that comes from another document


class Spans(NamedTuple):
    """Ranges of a split's tokens."""

    start: Numbers
    length: Numbers


class Pairs(NamedTuple):
    token_ids: Int[np.ndarray, "n s"]
    segment_ids: Int[np.ndarray, "n s"]
    lengths: Numbers
    is_text: Bool[np.ndarray, "n s"]  # neither a special token nor padding


def choose_spans(
    split: Split, chunks: Chunks, parts: Numbers, chunk_keys: Keys
) -> tuple[Spans, Spans]:
    """Returns A and B for each chunk. B is empty only for a chunk of one sentence."""
    starts = split.sentence_starts
    # The chunk's key decides the split, so that its FRONT and BACK examples agree on it.
    middle = chunks.first + 1 + chunk_keys.fold("middle").below(np.maximum(chunks.count - 1, 1))
    begin, cut, end = starts[chunks.first], starts[middle], starts[chunks.first + chunks.count]
    is_swapped, is_random = parts == SWAPPED, np.flatnonzero((parts == FRONT) | (parts == BACK))
    is_back = is_swapped | (parts == BACK)
    a = Spans(np.where(is_back, cut, begin), np.where(is_back, end - cut, cut - begin))
    b = Spans(np.where(is_swapped, begin, cut), np.where(is_swapped, cut - begin, end - cut))
    keys = chunk_keys.fold("part", parts)
    b.start[is_random], b.length[is_random] = _from_another_document(
        split,
        sentence=chunks.first[is_random],
        wanted=np.maximum(chunks.size - a.length, 1)[is_random],
        overflows=(end - begin > chunks.size)[is_random],
        keys=keys[is_random].fold("other"),
    )
    return _truncate(a, b, chunks.size, keys)


def assemble(split: Split, a: Spans, b: Spans, tokenizer: Tokenizer, seq_length: int) -> Pairs:
    pairs, template = empty_pairs(a.length, b.length, tokenizer, seq_length), tokenizer.template
    b_shift = b.start - a.length - len(template.separator)
    shift = np.where(pairs.segment_ids, b_shift[:, None], a.start[:, None]) - len(template.prefix)
    pairs.token_ids[pairs.is_text] = split.tokens[(np.arange(seq_length) + shift)[pairs.is_text]]
    return pairs


def empty_pairs(a_length: Numbers, b_length: Numbers, tokenizer: Tokenizer, length: int) -> Pairs:
    """Returns rows with special tokens and padding, but no text yet. B may have length 0."""
    template, has_b, rows = tokenizer.template, b_length > 0, np.arange(len(a_length))
    a_end = len(template.prefix) + a_length.astype(np.int64)
    b_start = a_end + has_b * len(template.separator)
    b_end = b_start + b_length
    token_ids = np.full((len(rows), length), tokenizer.pad_id, np.int32)
    is_special = np.zeros(token_ids.shape, bool)
    for ids, chosen, start in (
        (template.prefix, rows, np.zeros_like(rows)),
        (template.separator, rows[has_b], a_end),
        (template.suffix, rows, b_end),
    ):
        place = chosen[:, None], start[chosen, None] + np.arange(len(ids))
        token_ids[place], is_special[place] = ids, True
    lengths, position = b_end + len(template.suffix), np.arange(length)
    is_real = position < lengths[:, None]
    in_b = is_real & has_b[:, None] & (position >= b_start[:, None])
    return Pairs(token_ids, in_b.astype(np.int32), lengths, is_real & ~is_special)


def _from_another_document(
    split: Split, sentence: Numbers, wanted: Numbers, overflows: Bool[np.ndarray, " n"], keys: Keys
) -> Spans:
    """Returns about `wanted` tokens of whole sentences from outside the document of `sentence`.

    The shape of a pair must not give its label away. Where the true B would have overflowed and
    been cut, so does this one; where it would have ended with a sentence, this one is the best fit
    of a few candidates.
    """
    starts, documents = split.sentence_starts, split.document_starts
    document = np.searchsorted(documents, sentence, side="right")[:, None] - 1
    document_size = documents[document + 1] - documents[document]
    first = keys.spread(_CANDIDATES).below(split.num_sentences - document_size)
    first += document_size * (first >= documents[document])
    goal = starts[first] + wanted[:, None]
    end = np.searchsorted(starts, goal).clip(max=split.num_sentences)
    end -= ~overflows[:, None] & (starts[end] > goal)
    end = end.clip(first + 1, documents[np.searchsorted(documents, first, side="right")])
    short_by = goal - starts[end]
    would_be_cut = np.where(overflows[:, None], 0, wanted[:, None] - short_by)
    best = np.arange(len(first)), np.where(short_by >= 0, short_by, would_be_cut).argmin(axis=1)
    return Spans(starts[first[best]], starts[end[best]] - starts[first[best]])


def _truncate(a: Spans, b: Spans, size: Numbers, keys: Keys) -> tuple[Spans, Spans]:
    """Takes tokens from the longer side until the pair fits, a random number at each end."""
    a_length = np.minimum(a.length, np.maximum(size - b.length, (size + 1) // 2))
    b_length = np.minimum(b.length, size - a_length)
    return (
        Spans(a.start + keys.fold("a").below(a.length - a_length + 1), a_length),
        Spans(b.start + keys.fold("b").below(b.length - b_length + 1), b_length),
    )
