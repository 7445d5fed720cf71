"""Splitting text into sentences and tokenizing it, in blocks that bound the memory used."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import sentencex
from jaxtyping import Int, UInt

from bert_jax.data.corpus import token_dtype
from bert_jax.data.prepare.layouts import Passage
from bert_jax.storage.text import without_surrogates
from bert_jax.tokenization import Tokenizer

BLOCK_CHARS = 2**20
# Longer sentences are split. Otherwise training would see only their first tokens.
MAX_SENTENCE_TOKENS = 512

# A passage and the number of its document.
TextBlock = list[tuple[int, Passage]]


class TokenizedBlock(NamedTuple):
    tokens: UInt[np.ndarray, " tokens"]
    lengths: Int[np.ndarray, " sentences"]
    documents: Int[np.ndarray, " sentences"]  # the number of each sentence's document
    num_documents: int  # that begin in this block, with or without text
    skipped_sentences: int  # that had no token


def blocks_of(passages: Iterable[Passage]) -> Iterator[TextBlock]:
    block: TextBlock = []
    document, size = -1, 0
    for passage in passages:
        document += passage.opens_document
        block.append((document, passage))
        size += passage.size
        if size >= BLOCK_CHARS:
            yield block
            block, size = [], 0
    if block:
        yield block


def tokenize_block(block: TextBlock, tokenizer: Tokenizer, language: str) -> TokenizedBlock:
    sentences: list[str] = []
    documents: list[int] = []
    for document, passage in block:
        text = without_surrogates(passage.text)
        split = [text] if passage.is_sentence else sentencex.segment(language, text)
        sentences += [sentence for sentence in split if sentence.strip()]
        documents += [document] * (len(sentences) - len(documents))
    encoded = tokenizer.encode_running_text(sentences)
    kept = [
        (min(MAX_SENTENCE_TOKENS, len(ids) - start), document)
        for ids, document in zip(encoded, documents, strict=True)
        for start in range(0, len(ids), MAX_SENTENCE_TOKENS)
    ]
    lengths, numbers = np.array(kept, np.int32).reshape(-1, 2).T
    return TokenizedBlock(
        tokens=np.fromiter(itertools.chain(*encoded), token_dtype(tokenizer.vocab_size)),
        lengths=lengths,
        documents=numbers,
        num_documents=sum(passage.opens_document for _, passage in block),
        skipped_sentences=encoded.count([]),
    )
