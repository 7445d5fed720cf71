"""`prepare`: turning raw documents into a corpus.

The input is divided into units of work, and each unit into shards. A finished shard has a summary
in `unfinished/`, named by a digest of everything that the shard depends on, and is not made again.
So a job can resume, be shared between hosts, or go on after an input file is corrected.
"""

import contextlib
import dataclasses
import itertools
import logging
import os
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bert_jax.data import corpus
from bert_jax.data.corpus import store
from bert_jax.data.prepare.inputs import Inputs, check_flags_have_effect
from bert_jax.data.prepare.merge import FinishedShard, Merge
from bert_jax.data.prepare.report import report, report_files
from bert_jax.data.prepare.sources import ReadOptions, Tally, WholeSource
from bert_jax.data.prepare.units import Unit, digest, identities, units_of
from bert_jax.data.prepare.vocabulary import NewVocabulary
from bert_jax.data.prepare.workers import Scratch, tokenize_units
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.storage.lock import LOCK_FOLDER, FolderLock, InUse
from bert_jax.tokenization import Tokenizer, tokenizer_from_json

log = logging.getLogger(__name__)

_MARKER = "bert_jax_prepare"  # marks a folder that `prepare` may write to
# Raise this when the same file gives other passages, so that a job does not resume across it.
_READING_VERSION = 2


def prepare(
    inputs: Sequence[str],
    output: files.PathLike,
    tokenizer: Tokenizer | NewVocabulary,
    options: ReadOptions | None = None,
    *,
    heldout_fraction: float = 0.02,
    heldout: Sequence[str] = (),
    dedupe: bool = False,
    allow_missing_parts: bool = False,
    workers: int | None = None,
    part: tuple[int, int] | None = None,
    ask_hosts: Callable[[str, files.Path], tuple[int, int]] | None = None,
) -> dict[str, Any]:
    """Prepares or finishes the corpus at `output`, and returns its counts and its files.

    `heldout` names files to hold out instead of a fraction. With `part=(i, n)`, only the i-th of n
    parts is tokenized, and a later call without `part` merges them. On several hosts, `ask_hosts`
    takes a digest of the job and the shared folder, and returns this host's part. The last host to
    finish then merges.
    """
    folder, options = files.as_path(output), options or ReadOptions()
    finder = Inputs(options, folder, allow_missing_parts)
    by_input, held = finder.find(inputs), finder.find(heldout, are_heldout=True)
    sources, held_sources = (list(itertools.chain(*x.values())) for x in (by_input, held))
    check_flags_have_effect([*sources, *held_sources], options)
    account = report_files(
        [source.path for source in (*sources, *held_sources)], finder.passed_over
    )
    vocabulary = vars(tokenizer) if isinstance(tokenizer, NewVocabulary) else tokenizer.to_json()
    plan = {  # Everything that the output depends on.
        "input": digest(identities(sources)),
        "tokenizer": digest(vocabulary),
        "heldout_fraction": heldout_fraction,
        "heldout": digest(identities(held_sources)) if held else None,
        "dedupe": dedupe or None,
        **vars(options),
        "all_splits": options.all_splits or None,
    }
    if _is_prepared(folder, plan):
        log.info("%s is already prepared.", folder)
        return (_clean_up(folder) if part is None and not ask_hosts else _counts(folder)) | account
    _claim(folder)
    if ask_hosts:
        part = ask_hosts(digest(plan), folder / corpus.UNFINISHED)
    with FolderLock(folder) if part is None else contextlib.nullcontext():
        if isinstance(tokenizer, NewVocabulary):
            path = folder / corpus.UNFINISHED / f"tokenizer-{digest(plan)}.json"
            tokenizer = _train_once(tokenizer, sources, options, path)
        method = digest(
            [corpus.FORMAT_VERSION, _READING_VERSION, tokenizer.to_json(), vars(options)]
        )
        every_split = dataclasses.replace(options, all_splits=True)
        units = units_of(by_input, options, method), units_of(held, every_split, method)
        job = _Job(Scratch(folder), tokenizer, plan, *units)
        job.tokenize(part or (0, 1), workers or _usable_cores())
        if part is None:
            return job.merge() | account
    if ask_hosts:
        return job.merge_if_last() | account
    log.info("This part is done. When all are, run the command without --part.")
    return {"output": os.fspath(folder), "finished": False} | account


@dataclasses.dataclass(frozen=True)
class _Job:
    scratch: Scratch
    tokenizer: Tokenizer
    plan: dict[str, Any]
    train: list[Unit]
    heldout: list[Unit]

    def tokenize(self, part: tuple[int, int], workers: int) -> None:
        units = [*self.train, *self.heldout][part[0] :: part[1]]
        if len(todo := self.scratch.unfinished(units)) < len(units):
            log.info("%d of %d units are already tokenized.", len(units) - len(todo), len(units))
        tokenize_units(todo, self.scratch, self.tokenizer, workers)

    def merge_if_last(self) -> dict[str, Any]:
        folder = self.scratch.output
        while not _is_prepared(folder, self.plan):
            if self.scratch.unfinished([*self.train, *self.heldout]):
                log.info("This host's part is done. The last host to end finishes the corpus.")
                return {"output": os.fspath(folder), "finished": False}
            with contextlib.suppress(InUse), FolderLock(folder):
                return _counts(folder) if _is_prepared(folder, self.plan) else self.merge()
            time.sleep(random.uniform(1, 5))  # Two hosts may both fail to get the lock.
        return _counts(folder)

    def merge(self) -> dict[str, Any]:
        folder, tally = self.scratch.output, Tally()

        def finished(units: list[Unit]) -> list[FinishedShard]:
            shards = []
            for unit in units:
                record = files.read_json(self.scratch.record(unit))
                tally.layouts.update(record["layouts"])
                tally.add_fields(record["fields"])
                tally.other_splits += record["other_splits"]
                summaries = (self.scratch.summary(unit, n) for n in range(record["shards"]))
                shards += [FinishedShard(unit.input, summary) for summary in summaries]
            return shards

        merge = Merge(finished(self.train), store.ShardStore(folder), self.tokenizer.vocab_size)
        if self.plan["heldout"]:
            given, hashes = merge.load_heldout(finished(self.heldout))
        else:
            given, hashes = [], merge.choose_heldout(self.plan["heldout_fraction"])
        merged = merge.write(given, hashes, bool(self.plan["dedupe"]))
        manifest = {
            "format_version": corpus.FORMAT_VERSION,
            "fingerprint": corpus.fingerprint_of(merged["files"], self.tokenizer),
            "vocab_size": self.tokenizer.vocab_size,
            "skipped_files": tally.layouts.pop("empty", 0),
            "layouts": dict(tally.layouts),
            "unused_fields": sorted(tally.fields - {self.plan["text_field"]}),
            "other_splits": tally.other_splits,
            **merged,
            "plan": self.plan,
        }
        files.write_json(folder / corpus.TOKENIZER, self.tokenizer.to_json())
        files.write_json(folder / corpus.MANIFEST, manifest)
        report(manifest)
        return _clean_up(folder)


def _train_once(
    new: NewVocabulary, sources: list[WholeSource], options: ReadOptions, path: files.Path
) -> Tokenizer:
    if not path.exists():
        files.write_json(path, new.train(sources, options).to_json())
    return tokenizer_from_json(files.read_json(path), path)


def _is_prepared(folder: files.Path, plan: dict[str, Any]) -> bool:
    if not (folder / corpus.MANIFEST).exists():
        return False
    stored = corpus.read_manifest(folder)["plan"]
    if changed := [name for name in plan if stored.get(name) != plan[name]]:
        raise InputError(
            f"{folder} already holds a corpus, made with another {' and '.join(changed)}. "
            "Choose a new --output, or delete that one."
        )
    return True


def _claim(folder: files.Path) -> None:
    """Marks the output folder as written by `prepare`, and refuses one that holds other files."""
    scratch = folder / corpus.UNFINISHED
    others = [
        path for path in files.list_dir(folder) if path.name != LOCK_FOLDER and path != scratch
    ]
    if (others or files.list_dir(scratch)) and not (scratch / _MARKER).exists():
        raise InputError(f"--output: {folder} holds other files. Choose a new or empty folder.")
    files.make_dir(scratch)
    if not (scratch / _MARKER).exists():  # A bucket takes one write a second to an object.
        (scratch / _MARKER).write_bytes(b"")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _clean_up(folder: files.Path) -> dict[str, Any]:
    """Removes `unfinished/` and any shard that the corpus does not use. Returns the counts."""
    if (folder / corpus.UNFINISHED).exists():
        if not isinstance(stored := corpus.Corpus.open(folder, 0).stored, corpus.Split):
            names = np.concatenate([stored.table["name"], stored.table["dropped"]]).astype(str)
            used = {*names.tolist(), *corpus.read_manifest(folder)["files"].values()}
            for path in files.list_dir(folder / store.FOLDER):
                if path.name not in used:
                    path.unlink()
        (folder / corpus.UNFINISHED).rmtree()
    files.remove_partial_files(folder)
    return _counts(folder)


def _counts(folder: files.Path) -> dict[str, Any]:
    manifest = corpus.read_manifest(folder)
    counts = {k: v for k, v in manifest.items() if k not in ("files", "plan", "format_version")}
    return {"output": os.fspath(folder), "finished": True, **counts}
