"""RoBERTa's rows: as many whole sentences as fit, running on from one document into the next.

The corpus is treated as one stream in which a `[SEP]` follows every document.
"""

import numpy as np
from jaxtyping import Int

from bert_jax.data.corpus import Split
from bert_jax.data.pretraining.chunks import SENTENCES_PER_SECTION, Chunks
from bert_jax.data.pretraining.pairs import Pairs, empty_pairs
from bert_jax.data.randomness import Keys
from bert_jax.tokenization import Tokenizer

Numbers = Int[np.ndarray, "..."]


class FullSentences:
    def __init__(self, split: Split, tokenizer: Tokenizer, seq_length: int) -> None:
        self._split, self._tokenizer, self._seq_length = split, tokenizer, seq_length
        self._max_tokens = seq_length - tokenizer.template.single_size
        starts = split.sentence_starts[split.document_starts]
        self._document_starts = starts + np.arange(len(starts))  # positions in the stream

    def cut(self) -> Chunks:
        """Puts every sentence in one chunk. A sentence that is too long gets a chunk alone."""
        sentences, found = self._split.num_sentences, []
        cursor = np.arange(0, sentences, SENTENCES_PER_SECTION)
        stop = np.minimum(cursor + SENTENCES_PER_SECTION, sentences)
        while len(cursor):
            limit = np.minimum(
                self._start_of(cursor) + self._max_tokens, self._document_starts[-1] - 1
            )
            token = limit - self._document_at(limit)
            end = np.searchsorted(self._split.sentence_starts, token, side="right") - 1
            end = end.clip(cursor + 1, stop)
            size = np.minimum(self._end_of(end - 1) - self._start_of(cursor), self._max_tokens)
            found.append(np.stack([cursor, end - cursor, size]))
            cursor, stop = end[end < stop], stop[end < stop]
        first, count, size = np.concatenate(found, axis=1)
        return Chunks(first.copy(), count.astype(np.int32), size.astype(np.int32))

    def assemble(self, chunks: Chunks, keys: Keys) -> Pairs:
        start = self._start_of(chunks.first)
        excess = self._end_of(chunks.first + chunks.count - 1) - start - chunks.size
        tokenizer, no_b = self._tokenizer, np.zeros_like(chunks.size)
        pairs = empty_pairs(chunks.size, no_b, tokenizer, self._seq_length)
        position = np.arange(self._seq_length) - len(tokenizer.template.prefix)
        stream = (start + keys.fold("crop").below(excess + 1))[:, None] + position
        document = self._document_at(np.where(pairs.is_text, stream, 0))
        is_text = pairs.is_text & (stream != self._document_starts[document + 1] - 1)
        pairs.token_ids[pairs.is_text] = tokenizer.sep_id
        pairs.token_ids[is_text] = self._split.tokens[(stream - document)[is_text]]
        return pairs._replace(is_text=is_text)

    def _start_of(self, sentence: Numbers) -> Numbers:
        document = np.searchsorted(self._split.document_starts, sentence, side="right") - 1
        return self._split.sentence_starts[sentence] + document

    def _end_of(self, sentence: Numbers) -> Numbers:
        starts = self._split.sentence_starts
        return self._start_of(sentence) + starts[sentence + 1] - starts[sentence]

    def _document_at(self, position: Numbers) -> Numbers:
        return np.searchsorted(self._document_starts, position, side="right") - 1
