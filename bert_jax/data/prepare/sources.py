"""What `--input` names: files, folders, globs and TFDS data sets, as a list of sources of text."""

import collections
import dataclasses
import glob
import math
import os
from collections.abc import Iterator, Sequence

import fsspec

from bert_jax.data import tfds
from bert_jax.data.prepare import layouts
from bert_jax.data.prepare.layouts import Passage
from bert_jax.errors import InputError
from bert_jax.storage import files

_TFDS_SLICE_BYTES = 64 * 2**20


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    layout: str | None = None  # None: detected for each file
    encoding: str = "utf-8"
    text_field: str = "text"
    tfds_split: str = "train"
    language: str = "en"  # whose rules split sentences

    def __post_init__(self) -> None:
        if self.layout not in (None, *layouts.LAYOUTS):
            raise InputError(f"--layout must be one of {', '.join(layouts.LAYOUTS)}.")


@dataclasses.dataclass(frozen=True)
class TextFile:
    path: files.Path
    size: int
    modified: int

    def read(self, options: ReadOptions, seen: collections.Counter[str]) -> Iterator[Passage]:
        """Counts the file in `seen` under its layout."""
        layout = layouts.detect_layout(self.path, options.encoding)
        if layout is None:
            seen["empty"] += 1
            return
        layout = options.layout or layout
        seen[layout] += 1
        yield from layouts.read_passages(self.path, layout, options.encoding, options.text_field)


@dataclasses.dataclass(frozen=True)
class TfdsSlice:
    path: files.Path
    size: int
    start: int
    stop: int

    def read(self, options: ReadOptions, seen: collections.Counter[str]) -> Iterator[Passage]:
        if self.start == 0:
            seen["tfds"] += 1
        records = tfds.read_records(self.path, options.tfds_split, self.start, self.stop)
        for number, record in enumerate(records, self.start):
            text = record.get(options.text_field)
            if not isinstance(text, bytes | str):
                fields = [name for name, value in record.items() if isinstance(value, bytes | str)]
                raise InputError(
                    f"{self.path} has no text field {options.text_field!r}. "
                    f"Choose one of {fields} with --text_field."
                )
            try:
                text = text.decode() if isinstance(text, bytes) else text
            except UnicodeDecodeError:
                raise InputError(f"{self.path}: record {number} is not valid UTF-8.") from None
            yield from layouts.passages_of_document(text)


Source = TextFile | TfdsSlice


def find_sources(inputs: Sequence[str], options: ReadOptions, output: files.Path) -> list[Source]:
    """Each source once, in the order given and by name within a folder or glob."""
    sources: dict[Source, None] = {}
    for name in inputs:
        paths = [tfds.find_dataset(name[5:])] if name.startswith("tfds:") else _matches(name)
        found = [source for path in paths for source in _sources_under(path, options, output)]
        if not found:
            raise InputError(f"--input: no file found at {name}.")
        sources |= dict.fromkeys(found)
    return list(sources)


def _matches(name: str) -> list[files.Path]:
    path = files.as_path(name)
    if path.exists():
        return [path]
    if files.is_remote(path):
        return [files.Path(f"gs://{hit}") for hit in sorted(fsspec.filesystem("gcs").glob(name))]
    return [files.Path(hit) for hit in sorted(glob.glob(os.fspath(path), recursive=True))]


def _sources_under(path: files.Path, options: ReadOptions, output: files.Path) -> Iterator[Source]:
    if path == output or output in path.parents:
        return
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if not status.is_directory:
        if not files.is_remote(path) and not os.path.isfile(path):
            raise InputError(f"{path} is not a regular file, and prepare reads its input twice.")
        yield TextFile(path, status.length, status.mtime)
    elif (path / tfds.INFO_FILE).exists():
        records, size = tfds.split_size(path, options.tfds_split)
        step = max(1, math.ceil(records / max(1, size // _TFDS_SLICE_BYTES)))
        for start in range(0, records, step):
            stop = min(records, start + step)
            yield TfdsSlice(path, size * (stop - start) // records, start, stop)
    else:
        for child in files.list_dir(path):
            if not child.name.startswith("."):
                yield from _sources_under(child, options, output)
