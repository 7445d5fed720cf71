"""Raw documents in, a prepared corpus out.

Sources are grouped into units. Each unit is read as a stream and cut into blocks, each block is
tokenized into a file under `unfinished/`, and at the end the files are merged in order. What is
already there is not done again, which is all that resuming and sharing the work take.
"""

import collections
import dataclasses
import functools
import hashlib
import json
import logging
import os
from collections.abc import Sequence
from typing import Any

import tqdm

from bert_jax.data import corpus
from bert_jax.data.blocks import BlockWriter, blocks_of
from bert_jax.data.layouts import LAYOUTS
from bert_jax.data.merge import merge_blocks
from bert_jax.data.sources import ReadOptions, Source, find_sources
from bert_jax.data.vocabulary import NewVocabulary
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.storage.lock import LOCK_FOLDER, FolderLock
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

UNIT_BYTES = 4 * 2**20
_PLAN = "plan.json"


def prepare(
    inputs: Sequence[str],
    output: files.PathLike,
    tokenizer: Tokenizer | NewVocabulary,
    options: ReadOptions | None = None,
    *,
    heldout_fraction: float = 0.02,
    workers: int | None = None,
    part: tuple[int, int] | None = None,
) -> dict[str, Any]:
    """Prepares or finishes the corpus at `output`, and returns its counts.

    With `part=(i, n)`, it tokenizes the i-th of n shares and stops. A call without it then merges.
    """
    folder, options = files.as_path(output), options or ReadOptions()
    sources = find_sources(inputs, options, folder)
    plan = _plan(sources, tokenizer, options, heldout_fraction)
    if (folder / corpus.MANIFEST).exists():
        manifest = corpus.read_manifest(folder)
        _check_same_plan(folder, manifest["plan"], plan)
        log.info("%s is already prepared.", folder)
        return _clean_up(folder, manifest)
    _check_ours(folder)
    job = _Job(folder, sources, options, workers or _usable_cores())
    if part is not None:
        job.tokenize(job.start(plan, tokenizer), range(part[0], len(job.units), part[1]))
        log.info("This part is done. When all are, run the command without --part.")
        return {"output": os.fspath(folder), "finished": False}
    with FolderLock(folder):
        ready = job.start(plan, tokenizer)
        job.tokenize(ready, range(len(job.units)))
        manifest = job.merge(ready, heldout_fraction) | {"plan": plan}
        files.write_json(folder / corpus.MANIFEST, manifest)
    _report(manifest)
    return _clean_up(folder, manifest)


class _Job:
    def __init__(
        self, folder: files.Path, sources: list[Source], options: ReadOptions, workers: int
    ) -> None:
        self.folder, self.sources, self.options, self.workers = folder, sources, options, workers
        self.scratch = folder / corpus.UNFINISHED
        self.units = _units(sources)

    def start(self, plan: dict[str, Any], tokenizer: Tokenizer | NewVocabulary) -> Tokenizer:
        """Records the plan and the tokenizer, or takes up those of an interrupted run."""
        if (self.scratch / _PLAN).exists():
            if files.read_json(self.scratch / _PLAN) != plan:
                # What is there was made from other input, such as a file since mended.
                log.warning("The input or the flags have changed, so prepare starts afresh.")
                self.scratch.rmtree()
            elif (self.scratch / corpus.TOKENIZER).exists():
                log.info("Taking up the work in %s.", self.scratch)
                return corpus.read_tokenizer(self.scratch)
        files.make_dir(self.scratch)
        files.write_json(self.scratch / _PLAN, plan)
        if isinstance(tokenizer, NewVocabulary):
            tokenizer = tokenizer.train(self.sources, self.options)
        files.write_json(self.scratch / corpus.TOKENIZER, tokenizer.to_json())
        return tokenizer

    def tokenize(self, tokenizer: Tokenizer, units: range) -> None:
        done = {path.name for path in files.list_dir(self.scratch)}
        todo = [unit for unit in units if self._receipt(unit).name not in done]
        progress = tqdm.tqdm(desc="Tokenizing", unit=" chars", unit_scale=True, disable=None)
        with progress, BlockWriter(tokenizer, self.options.language, self.workers) as writer:
            for position, unit in enumerate(todo):
                progress.set_postfix_str(f"unit {position + 1} of {len(todo)}")
                seen: collections.Counter[str] = collections.Counter()
                passages = (p for source in self.units[unit] for p in source.read(self.options, seen))
                count = 0
                for count, block in enumerate(blocks_of(passages), 1):
                    if (path := self._block(unit, count - 1)).name not in done:
                        writer.write(block, path)
                    progress.update(sum(len(passage.text) for _, passage in block))
                receipt = {"blocks": count, "layouts": seen}
                writer.then(functools.partial(files.write_json, self._receipt(unit), receipt))

    def merge(self, tokenizer: Tokenizer, heldout_fraction: float) -> dict[str, Any]:
        blocks = []
        layouts: collections.Counter[str] = collections.Counter()
        for unit in range(len(self.units)):
            receipt = files.read_json(self._receipt(unit))
            blocks.append([self._block(unit, index) for index in range(receipt["blocks"])])
            layouts.update(receipt["layouts"])
        merged = merge_blocks(blocks, self.folder, tokenizer, heldout_fraction)
        files.write_json(self.folder / corpus.TOKENIZER, tokenizer.to_json())
        return {
            "format_version": corpus.FORMAT_VERSION,
            "fingerprint": corpus.fingerprint_of(merged["files"], tokenizer),
            "vocab_size": tokenizer.vocab_size,
            "skipped_files": layouts.pop("empty", 0),
            "layouts": dict(layouts),
            **merged,
        }

    def _block(self, unit: int, index: int) -> files.Path:
        return self.scratch / f"{unit:06}-{index:06}.npz"

    def _receipt(self, unit: int) -> files.Path:
        return self.scratch / f"{unit:06}.json"


def _units(sources: list[Source]) -> list[list[Source]]:
    units: list[list[Source]] = []
    size = UNIT_BYTES
    for source in sources:
        if size >= UNIT_BYTES:
            units.append([])
            size = 0
        units[-1].append(source)
        size += source.size
    return units


def _plan(
    sources: list[Source],
    tokenizer: Tokenizer | NewVocabulary,
    options: ReadOptions,
    heldout_fraction: float,
) -> dict[str, Any]:
    """All that the output depends on."""

    def digest(value: object) -> str:
        return hashlib.sha256(json.dumps(value, default=os.fspath).encode()).hexdigest()[:16]

    is_new = isinstance(tokenizer, NewVocabulary)
    return {
        "input": digest([list(vars(source).values()) for source in sources]),
        "tokenizer": vars(tokenizer) if is_new else digest(tokenizer.to_json()),  # type: ignore[union-attr]
        "heldout_fraction": heldout_fraction,
        **dataclasses.asdict(options),
    }


def _check_same_plan(folder: files.Path, stored: dict[str, Any], plan: dict[str, Any]) -> None:
    if changed := [name for name in stored if stored[name] != plan.get(name)]:
        raise InputError(
            f"{folder} already holds a corpus, made with another {' and '.join(changed)}. "
            "Choose a new --output, or delete that one."
        )


def _check_ours(folder: files.Path) -> None:
    names = {path.name for path in files.list_dir(folder)} - {LOCK_FOLDER}
    if names == {corpus.UNFINISHED}:  # Perhaps interrupted before the plan was written.
        begun = files.list_dir(folder / corpus.UNFINISHED)
        names = {path.name for path in begun if path.suffix != files.PARTIAL_SUFFIX}
    if names and not (folder / corpus.UNFINISHED / _PLAN).exists():
        raise InputError(f"--output: {folder} holds other files. Choose a new or empty folder.")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _report(manifest: dict[str, Any]) -> None:
    for layout, count in manifest["layouts"].items():
        if layout in LAYOUTS:
            log.info("Read %d file(s) as --layout=%s: %s.", count, layout, LAYOUTS[layout])
    for things in ("files", "documents", "sentences"):
        if count := manifest[f"skipped_{things}"]:
            log.warning("Skipped %d %s that held no text.", count, things)
    level = logging.WARNING if manifest["unknown_rate"] > 0.01 else logging.INFO
    log.log(level, "%.3f%% of the tokens are [UNK].", 100 * manifest["unknown_rate"])


def _clean_up(folder: files.Path, manifest: dict[str, Any]) -> dict[str, Any]:
    for path in files.list_dir(folder):
        if path.name == corpus.UNFINISHED:
            path.rmtree()
        elif path.name.startswith(".") and path.suffix == files.PARTIAL_SUFFIX:
            path.unlink()
    counts = {k: v for k, v in manifest.items() if k not in ("files", "plan", "format_version")}
    return {"output": os.fspath(folder), "finished": True, **counts}
