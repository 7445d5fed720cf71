"""Splitting and tokenizing blocks of text on every core, each into a file of its own."""

import collections
import concurrent.futures
import io
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
import sentencex
from jaxtyping import Int, UInt

from bert_jax.data.corpus import token_dtype
from bert_jax.data.prepare.layouts import Passage
from bert_jax.storage import files
from bert_jax.storage.text import without_surrogates
from bert_jax.tokenization import Tokenizer

BLOCK_CHARS = 2**20
# Text without sentence ends is cut here, or examples would see only a sliver of it.
MAX_SENTENCE_TOKENS = 512

# A passage and the number of its document.
TextBlock = list[tuple[int, Passage]]


class TokenizedBlock(NamedTuple):
    tokens: UInt[np.ndarray, " tokens"]
    lengths: Int[np.ndarray, " sentences"]
    documents: Int[np.ndarray, " sentences"]  # the number of each sentence's document
    opened: Int[np.ndarray, ""]  # documents that begin here, with or without text
    skipped: Int[np.ndarray, ""]  # sentences that had no token

    @classmethod
    def read(cls, path: files.Path) -> Self:
        with np.load(io.BytesIO(path.read_bytes())) as arrays:
            return cls(**arrays)


def blocks_of(passages: Iterable[Passage]) -> Iterator[TextBlock]:
    """Cuts by size alone, so the blocks do not depend on who tokenizes them."""
    block: TextBlock = []
    document, size = -1, 0
    for passage in passages:
        document += passage.opens_document
        block.append((document, passage))
        size += len(passage.text) + 16  # Even an empty passage takes room.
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
        opened=np.array(sum(passage.opens_document for _, passage in block)),
        skipped=np.array(encoded.count([])),
    )


class BlockWriter:
    """Worker processes behind a short queue, so that reading never runs far ahead of them."""

    def __init__(self, tokenizer: Tokenizer, language: str, workers: int) -> None:
        self._language = language
        self._queue_length = 2 * workers
        self._queue: collections.deque[Callable[[], object]] = collections.deque()
        self._pool = concurrent.futures.ProcessPoolExecutor(
            workers, multiprocessing.get_context("spawn"), _start_worker, (tokenizer,)
        )

    def write(self, block: TextBlock, path: files.Path) -> None:
        self.then(self._pool.submit(_write_block, block, self._language, os.fspath(path)).result)

    def then(self, action: Callable[[], object]) -> None:
        """Runs `action` once every block so far is written."""
        self._queue.append(action)
        while len(self._queue) > self._queue_length:
            self._queue.popleft()()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *rest: object) -> None:
        try:
            while self._queue and error_type is None:
                self._queue.popleft()()
        finally:
            self._pool.shutdown(cancel_futures=True)


_worker_tokenizer: Tokenizer


def _start_worker(tokenizer: Tokenizer) -> None:
    global _worker_tokenizer
    _worker_tokenizer = tokenizer
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # There is a process for each core already.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _write_block(block: TextBlock, language: str, path: str) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **tokenize_block(block, _worker_tokenizer, language)._asdict())
    files.write_bytes(files.Path(path), buffer.getvalue())
