"""Raw documents in, a prepared corpus out.

Sources are grouped into units. Each unit is read as a stream and cut into blocks, each block is
tokenized into a file under `unfinished/`, and at the end the files are merged in order. Those
files are named by a digest of all they depend on, and one that exists is not made again. That is
all it takes to resume, to share the work, and to mend one input file without starting over.
"""

import collections
import contextlib
import functools
import hashlib
import json
import logging
import os
from collections.abc import Sequence
from typing import Any

import tqdm

from bert_jax.data import corpus
from bert_jax.data.prepare.blocks import BLOCK_CHARS, BlockWriter, blocks_of
from bert_jax.data.prepare.layouts import LAYOUTS
from bert_jax.data.prepare.merge import merge_blocks
from bert_jax.data.prepare.sources import ReadOptions, Source, find_sources
from bert_jax.data.prepare.vocabulary import NewVocabulary
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.storage.lock import LOCK_FOLDER, FolderLock
from bert_jax.tokenization import Tokenizer, tokenizer_from_json

log = logging.getLogger(__name__)

UNIT_BYTES = 4 * 2**20
_MARKER = "bert_jax_prepare"  # shows that the folder is ours to write in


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

    With `part=(i, n)`, it tokenizes the i-th of n parts and stops. A call without it then merges.
    """
    folder, options = files.as_path(output), options or ReadOptions()
    sources = find_sources(inputs, options, folder)
    plan = _plan(sources, tokenizer, options, heldout_fraction)
    if (folder / corpus.MANIFEST).exists():
        manifest = corpus.read_manifest(folder)
        _check_same_plan(folder, manifest["plan"], plan)
        log.info("%s is already prepared.", folder)
        return _clean_up(folder, manifest)
    _claim(folder)
    workers = workers or _usable_cores()
    with FolderLock(folder) if part is None else contextlib.nullcontext():
        if isinstance(tokenizer, NewVocabulary):
            tokenizer = _train_once(tokenizer, sources, options, folder, _digest(plan))
        job = _Job(folder, _units(sources), tokenizer, options)
        job.tokenize(part or (0, 1), workers)
        if part is not None:
            log.info("This part is done. When all are, run the command without --part.")
            return {"output": os.fspath(folder), "finished": False}
        manifest = job.merge(heldout_fraction) | {"plan": plan}
        files.write_json(folder / corpus.MANIFEST, manifest)
    _report(manifest)
    return _clean_up(folder, manifest)


class _Job:
    def __init__(
        self,
        folder: files.Path,
        units: list[list[Source]],
        tokenizer: Tokenizer,
        options: ReadOptions,
    ) -> None:
        self.folder, self.tokenizer, self.options = folder, tokenizer, options
        self.scratch = folder / corpus.UNFINISHED
        method = _digest([corpus.FORMAT_VERSION, BLOCK_CHARS, tokenizer.to_json(), vars(options)])
        self.units = {_digest([method, _identities(unit)]): unit for unit in units}

    def tokenize(self, part: tuple[int, int], workers: int) -> None:
        done = {path.name for path in files.list_dir(self.scratch)}
        own = list(self.units)[part[0] :: part[1]]
        todo = [unit for unit in own if self._receipt(unit).name not in done]
        if len(todo) < len(own):
            log.info("%d of %d units are already tokenized.", len(own) - len(todo), len(own))
        progress = tqdm.tqdm(desc="Tokenizing", unit=" chars", unit_scale=True, disable=None)
        with progress, BlockWriter(self.tokenizer, self.options.language, workers) as writer:
            for position, unit in enumerate(todo):
                progress.set_postfix_str(f"unit {position + 1} of {len(todo)}")
                seen: collections.Counter[str] = collections.Counter()
                passages = (
                    p for source in self.units[unit] for p in source.read(self.options, seen)
                )
                count = 0
                for count, block in enumerate(blocks_of(passages), 1):
                    if (path := self._block(unit, count - 1)).name not in done:
                        writer.write(block, path)
                    progress.update(sum(len(passage.text) for _, passage in block))
                receipt = {"blocks": count, "layouts": seen}
                writer.then(functools.partial(files.write_json, self._receipt(unit), receipt))

    def merge(self, heldout_fraction: float) -> dict[str, Any]:
        blocks, tokenizer = [], self.tokenizer
        layouts: collections.Counter[str] = collections.Counter()
        for unit in self.units:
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

    def _block(self, unit: str, index: int) -> files.Path:
        return self.scratch / f"{unit}-{index:06}.npz"

    def _receipt(self, unit: str) -> files.Path:
        return self.scratch / f"{unit}.json"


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
    vocabulary = vars(tokenizer) if isinstance(tokenizer, NewVocabulary) else tokenizer.to_json()
    return {
        "input": _digest(_identities(sources)),
        "tokenizer": _digest(vocabulary),
        "heldout_fraction": heldout_fraction,
        **vars(options),
    }


def _identities(sources: list[Source]) -> list[dict[str, Any]]:
    return [vars(source) for source in sources]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=os.fspath).encode()).hexdigest()[:16]


def _train_once(
    new: NewVocabulary, sources: list[Source], options: ReadOptions, folder: files.Path, digest: str
) -> Tokenizer:
    path = folder / corpus.UNFINISHED / f"tokenizer-{digest}.json"
    if not path.exists():
        files.write_json(path, new.train(sources, options).to_json())
    return tokenizer_from_json(files.read_json(path), path)


def _check_same_plan(folder: files.Path, stored: dict[str, Any], plan: dict[str, Any]) -> None:
    if changed := [name for name in stored if stored[name] != plan.get(name)]:
        raise InputError(
            f"{folder} already holds a corpus, made with another {' and '.join(changed)}. "
            "Choose a new --output, or delete that one."
        )


def _claim(folder: files.Path) -> None:
    scratch = folder / corpus.UNFINISHED
    others = [
        path for path in files.list_dir(folder) if path.name != LOCK_FOLDER and path != scratch
    ]
    if (others or files.list_dir(scratch)) and not (scratch / _MARKER).exists():
        raise InputError(f"--output: {folder} holds other files. Choose a new or empty folder.")
    files.make_dir(scratch)
    (scratch / _MARKER).write_bytes(b"")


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
    if (folder / corpus.UNFINISHED).exists():
        (folder / corpus.UNFINISHED).rmtree()
    files.remove_partial_files(folder)
    counts = {k: v for k, v in manifest.items() if k not in ("files", "plan", "format_version")}
    return {"output": os.fspath(folder), "finished": True, **counts}
