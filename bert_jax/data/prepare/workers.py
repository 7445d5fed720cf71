"""Processes that each read a unit, tokenize it and write its shards."""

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
from bert_jax.data.prepare.sources import Tally
from bert_jax.data.prepare.summaries import ShardSummary
from bert_jax.data.prepare.units import Unit
from bert_jax.storage import files
from bert_jax.tokenization import Tokenizer


@dataclasses.dataclass(frozen=True)
class Scratch:
    """Paths in `unfinished/`. A finished shard has a summary, and a finished unit a record."""

    output: files.Path

    def summary(self, unit: Unit, number: int) -> files.Path:
        return self.output / corpus.UNFINISHED / f"{unit.name}-{number:06}.npz"

    def record(self, unit: Unit) -> files.Path:
        return self.output / corpus.UNFINISHED / f"{unit.name}.json"

    def unfinished(self, units: Sequence[Unit]) -> list[Unit]:
        done = {path.name for path in files.list_dir(self.output / corpus.UNFINISHED)}
        return [unit for unit in units if self.record(unit).name not in done]


def tokenize_units(
    units: Sequence[Unit], scratch: Scratch, tokenizer: Tokenizer, workers: int
) -> None:
    """Tokenizes the units in a pool of processes."""
    total = sum(unit.size for unit in units)
    # A large unit is shared by n jobs. Each reads all of it, and tokenizes every n-th shard.
    job_counts = [
        max(1, round(workers * unit.size / max(total, 1))) if unit.may_be_shared else 1
        for unit in units
    ]
    context = multiprocessing.get_context("spawn")
    pool = concurrent.futures.ProcessPoolExecutor(workers, context, _start_worker, (tokenizer,))
    try:
        jobs = [
            [pool.submit(_work, unit, scratch, job, count) for job in range(count)]
            for unit, count in zip(units, job_counts, strict=True)
        ]
        with tqdm.tqdm(
            desc="Tokenizing", total=total, unit="B", unit_scale=True, disable=None
        ) as bar:
            for unit, unit_jobs in zip(units, jobs, strict=True):
                record, *_ = [job.result() for job in unit_jobs]
                files.write_json(scratch.record(unit), record)
                bar.update(unit.size)
    except BaseException:
        for process in pool._processes.values():  # A large file could take another hour.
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


def _work(unit: Unit, scratch: Scratch, job: int, num_jobs: int) -> dict[str, Any]:
    tally, number = Tally(), -1
    for number, passages in unit.shards(tally):
        if number % num_jobs == job and not (path := scratch.summary(unit, number)).exists():
            _write_shard(passages, unit.options.language, ShardStore(scratch.output)).write(path)
    return {"shards": number + 1, **vars(tally), "fields": sorted(tally.fields)}


def _write_shard(passages: Iterable[Passage], language: str, store: ShardStore) -> ShardSummary:
    blocks = [tokenize_block(block, _tokenizer, language) for block in blocks_of(passages)]
    tokens, lengths, documents, num_documents, skipped = zip(*blocks, strict=True)
    sizes = np.bincount(np.concatenate(documents))
    split = corpus.Split.from_sizes(
        np.concatenate(tokens), np.concatenate(lengths), sizes[sizes > 0]
    )
    unknown = 0 if _tokenizer.unk_id is None else int((split.tokens == _tokenizer.unk_id).sum())
    name = store.write(shards.encode(split))
    skipped_documents = sum(num_documents) - split.num_documents
    return ShardSummary.of(name, split, skipped_documents, sum(skipped), unknown)
