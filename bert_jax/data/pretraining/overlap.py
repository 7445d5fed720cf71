"""Finding the documents that two corpora of a mixture share."""

import numpy as np
from jaxtyping import Bool, UInt64

from bert_jax.data.corpus import Split
from bert_jax.data.randomness import Keys


def without_copies(split: Split, other: Split) -> Split:
    """The documents of `split` whose tokens are not those of a document in `other`."""
    ours, theirs = _rough_hashes(split), _rough_hashes(other)
    known = {_tokens(other, index) for index in np.flatnonzero(np.isin(theirs, ours))}
    is_copy: Bool[np.ndarray, " documents"] = np.isin(ours, theirs)
    is_copy[is_copy] = [_tokens(split, index) in known for index in np.flatnonzero(is_copy)]
    return split.select(~is_copy) if is_copy.any() else split


def _rough_hashes(split: Split) -> UInt64[np.ndarray, " documents"]:
    """Of each document's length and a few of its tokens, so that few are compared in full."""
    starts, lengths = split.sentence_starts[split.document_starts[:-1]], split.document_tokens()
    tokens = (split.tokens[starts + lengths * quarter // 4] for quarter in range(4))
    return Keys.from_seed(0).fold(lengths, *tokens).bits


def _tokens(split: Split, document: np.integer) -> bytes:
    start, stop = split.sentence_starts[split.document_starts[document : document + 2]]
    return split.tokens[start:stop].tobytes()
