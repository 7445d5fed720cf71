"""Processes that each read a unit, tokenize it and write its shards."""

import collections
import concurrent.futures
import dataclasses
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tqdm

from bert_jax.data import corpus
from bert_jax.data.corpus import shards
from bert_jax.data.corpus.store import ShardStore
from bert_jax.data.prepare.blocks import blocks_of, tokenize_block
from bert_jax.data.prepare.layouts import Passage
from bert_jax.data.prepare.receipts import Receipt
from bert_jax.data.prepare.sources import Seen
from bert_jax.data.prepare.units import Unit
from bert_jax.storage import files
from bert_jax.tokenization import Tokenizer


@dataclasses.dataclass(frozen=True)
class Scratch:
    """A shard is done when it has a receipt, and a unit when it has a record."""

    output: files.Path

    def receipt(self, unit: Unit, number: int) -> files.Path:
        return self.output / corpus.UNFINISHED / f"{unit.name}-{number:06}.npz"

    def record(self, unit: Unit) -> files.Path:
        return self.output / corpus.UNFINISHED / f"{unit.name}.json"

    def unfinished(self, units: Sequence[Unit]) -> list[Unit]:
        done = {path.name for path in files.list_dir(self.output / corpus.UNFINISHED)}
        return [unit for unit in units if self.record(unit).name not in done]


def tokenize_units(
    units: Sequence[Unit], scratch: Scratch, tokenizer: Tokenizer, workers: int
) -> None:
    """A large unit has several lanes. Each reads all of it, and tokenizes every n-th shard."""
    total = sum(unit.size for unit in units)
    lanes = [max(1, round(workers * unit.size / max(total, 1))) for unit in units]
    context = multiprocessing.get_context("spawn")
    pool = concurrent.futures.ProcessPoolExecutor(workers, context, _start_worker, (tokenizer,))
    try:
        jobs = [
            [pool.submit(_work, unit, scratch, lane, count) for lane in range(count)]
            for unit, count in zip(units, lanes, strict=True)
        ]
        with tqdm.tqdm(
            desc="Tokenizing", total=total, unit="B", unit_scale=True, disable=None
        ) as bar:
            for unit, own in zip(units, jobs, strict=True):
                record, *_ = [job.result() for job in own]
                files.write_json(scratch.record(unit), record)
                bar.update(unit.size)
    except BaseException:
        for process in pool._processes.values():  # A large file could keep one for an hour.
            process.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


_tokenizer: Tokenizer


def _start_worker(tokenizer: Tokenizer) -> None:
    global _tokenizer
    _tokenizer = tokenizer
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # There is a process for each core already.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(unit: Unit, scratch: Scratch, lane: int, lanes: int) -> dict[str, Any]:
    seen: Seen = collections.Counter()
    number = -1
    for number, passages in unit.shards(seen):
        if number % lanes == lane and not (path := scratch.receipt(unit, number)).exists():
            _write_shard(passages, unit.options.language, ShardStore(scratch.output)).write(path)
    return {"shards": number + 1, "layouts": seen}


def _write_shard(passages: Iterable[Passage], language: str, store: ShardStore) -> Receipt:
    blocks = [tokenize_block(block, _tokenizer, language) for block in blocks_of(passages)]
    tokens, lengths, documents, opened, skipped = zip(*blocks, strict=True)
    sizes = np.bincount(np.concatenate(documents))
    split = corpus.Split.from_sizes(
        np.concatenate(tokens), np.concatenate(lengths), sizes[sizes > 0]
    )
    unknown = 0 if _tokenizer.unk_id is None else int((split.tokens == _tokenizer.unk_id).sum())
    name = store.write(shards.encode(split))
    return Receipt.of(name, split, sum(opened) - split.num_documents, sum(skipped), unknown)
