"""Resolving `--input`'s files, folders, globs and TFDS data sets into sources of text."""

import collections
import dataclasses
import glob
import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Self

import fsspec

from bert_jax.data import columnar, tfds
from bert_jax.data.prepare import layouts
from bert_jax.data.prepare.layouts import Passage
from bert_jax.errors import InputError
from bert_jax.storage import files, text

log = logging.getLogger(__name__)

_TFDS_SLICE_BYTES = 64 * 2**20
_METADATA = re.compile(r"(readme|license|licence)(\..*)?|_.*|dataset_infos?\.json", re.IGNORECASE)

LayoutCounts = collections.Counter[str]  # the number of files read in each layout


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    layout: str | None = None  # None: by the extension, or detected for each file
    encoding: str = "utf-8"
    text_field: str = "text"
    tfds_split: str = "train"
    language: str = "en"  # whose rules split sentences
    document_start: str | None = None  # a regular expression for a document's first line

    def __post_init__(self) -> None:
        if self.layout not in (None, *layouts.LAYOUTS):
            raise InputError(f"--layout must be one of {', '.join(layouts.LAYOUTS)}.")
        if self.layout and self.document_start:
            raise InputError("--document_start says what a document is, so it takes no --layout.")
        try:
            re.compile(self.document_start or "")
        except re.error as error:
            raise InputError(f"--document_start is not a regular expression: {error}") from None


@dataclasses.dataclass(frozen=True)
class TextFile:
    path: files.Path
    size: int
    modified: int

    def layout(self, options: ReadOptions) -> str:
        found = layouts.detect_layout(self.path, options.encoding)
        if found is not None and options.document_start and found not in layouts.WITH_FIELDS:
            return "headings"
        return "empty" if found is None else options.layout or found

    def read(self, options: ReadOptions, counts: LayoutCounts) -> Iterator[Passage]:
        counts[layout := self.layout(options)] += 1
        if layout == "headings":
            yield from layouts.under_headings(self.path, options.encoding, options.document_start)
        elif layout != "empty":
            yield from layouts.read_passages(
                self.path, layout, options.encoding, options.text_field
            )

    def pieces(self, max_bytes: int, options: ReadOptions) -> Sequence["Source"]:
        """Splits a large JSON Lines file into byte ranges. Other text files stay whole."""
        if self.size <= max_bytes or not text.is_plain_utf8(self.path, options.encoding):
            return [self]
        if self.layout(options) != "jsonl":
            return [self]
        return [
            JsonLinesRange(self.path, max_bytes, self.modified, n)
            for n in range(0, self.size, max_bytes)
        ]


@dataclasses.dataclass(frozen=True)
class JsonLinesRange:
    """The lines that begin in a range of a file's bytes."""

    path: files.Path
    size: int
    modified: int
    start: int

    def read(self, options: ReadOptions, counts: LayoutCounts) -> Iterator[Passage]:
        counts["jsonl"] += self.start == 0
        arguments = self.path, "jsonl", options.encoding, options.text_field
        try:
            yield from layouts.read_passages(*arguments, (self.start, self.size))
        except InputError:
            # Read from the file's start, so that the error has the true line number.
            collections.deque(layouts.read_passages(*arguments), 0)
            raise


@dataclasses.dataclass(frozen=True)
class ColumnarFile:
    path: files.Path
    size: int
    modified: int
    groups: tuple[int, int] | None = None  # a range of Parquet's row groups
    first_row: int = 1

    def read(self, options: ReadOptions, counts: LayoutCounts) -> Iterator[Passage]:
        counts[self.path.suffix[1:].lower()] += self.first_row == 1
        groups = range(*self.groups) if self.groups else None
        records = columnar.read_records(self.path, options.text_field, groups)
        for number, record in enumerate(records, self.first_row):
            yield from layouts.passages_of_record(
                record, options.text_field, f"{self.path}, row {number}", nullable=True
            )

    def pieces(self, max_bytes: int, options: ReadOptions) -> Sequence["Source"]:
        if self.size <= max_bytes or self.path.suffix.lower() == ".arrow":
            return [self]
        pieces, row = [], 1
        for index, (rows, size) in enumerate(columnar.row_groups(self.path)):
            pieces.append(ColumnarFile(self.path, size, self.modified, (index, index + 1), row))
            row += rows
        return pieces


@dataclasses.dataclass(frozen=True)
class TfdsSlice:
    path: files.Path
    size: int
    start: int
    stop: int

    def read(self, options: ReadOptions, counts: LayoutCounts) -> Iterator[Passage]:
        counts["tfds"] += self.start == 0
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

    def pieces(self, max_bytes: int, options: ReadOptions) -> Sequence[Self]:
        return [self]


WholeSource = TextFile | ColumnarFile | TfdsSlice  # before `pieces` splits it
Source = WholeSource | JsonLinesRange


def sources_by_input(
    inputs: Sequence[str], options: ReadOptions, output: files.Path
) -> dict[str, list[WholeSource]]:
    """Returns each input's sources, in order. One that several inputs name goes to the first."""
    owners: dict[WholeSource, str] = {}
    for name in inputs:
        paths = [tfds.find_dataset(name[5:])] if name.startswith("tfds:") else _matches(name)
        found = [source for path in paths for source in _sources_under(path, options, output)]
        if not found:
            raise InputError(f"--input: no file found at {name}.")
        if any(isinstance(source, ColumnarFile) for source in found):
            found = [s for s in found if not (isinstance(s, TextFile) and _is_metadata(s.path))]
        for source in found:
            owners.setdefault(source, name)
    by_input = collections.defaultdict(list)
    for source, name in owners.items():
        by_input[name].append(source)
    return dict(by_input)


def check_flags_have_effect(sources: Sequence[WholeSource], options: ReadOptions) -> None:
    texts = [source for source in sources if isinstance(source, TextFile)]
    defaults, only_texts = ReadOptions(), len(texts) == len(sources)
    for name in ("layout", "encoding", "document_start"):
        if not texts and getattr(options, name) != getattr(defaults, name):
            raise InputError(f"--{name} has no effect: it is for text files, and there are none.")
    if only_texts and options.tfds_split != defaults.tfds_split:
        raise InputError("--tfds_split has no effect: no input has splits.")
    names_a_field = only_texts and options.text_field != defaults.text_field
    if names_a_field and not any(file.layout(options) in layouts.WITH_FIELDS for file in texts):
        raise InputError(
            f"--text_field has no effect: {texts[0].path} is read as plain text. For a table or "
            "JSON Lines under another name, pass --layout=csv or --layout=jsonl."
        )


def _is_metadata(path: files.Path) -> bool:
    if is_metadata := bool(_METADATA.fullmatch(path.name)):
        log.info("%s describes the data beside it, and is left out.", path)
    return is_metadata


def _matches(name: str) -> list[files.Path]:
    path = files.as_input(name)
    if path.exists():
        return [path]
    if files.is_local(path):
        return [files.Path(hit) for hit in sorted(glob.glob(os.fspath(path), recursive=True))]
    scheme = name.partition("://")[0]
    return [files.Path(f"{scheme}://{hit}") for hit in sorted(fsspec.filesystem(scheme).glob(name))]


def _sources_under(
    path: files.Path, options: ReadOptions, output: files.Path
) -> Iterator[WholeSource]:
    if path == output or output in path.parents:
        return
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if not status.is_directory:
        if files.is_local(path) and not os.path.isfile(path):
            raise InputError(f"{path} is not a regular file, and prepare reads its input twice.")
        kind = ColumnarFile if columnar.is_columnar(path) else TextFile
        yield kind(path, status.length, status.mtime)
    elif children := _children(path, options):
        for child in children:
            yield from _sources_under(child, options, output)
    elif (path / tfds.INFO_FILE).exists():
        records, size = tfds.split_size(path, options.tfds_split)
        step = max(1, math.ceil(records / max(1, size // _TFDS_SLICE_BYTES)))
        for start in range(0, records, step):
            stop = min(records, start + step)
            yield TfdsSlice(path, size * (stop - start) // records, start, stop)


def _children(folder: files.Path, options: ReadOptions) -> list[files.Path]:
    """Returns the entries of a folder to read. The list is empty for a TFDS data set."""
    if (folder / "dataset_dict.json").exists():
        if not (folder / options.tfds_split).exists():
            raise InputError(f"{folder} has no split {options.tfds_split!r}. See --tfds_split.")
        return [folder / options.tfds_split]
    if (folder / tfds.INFO_FILE).exists():  # `datasets` writes a file of that name too.
        return columnar.saved_files(folder)
    return [child for child in files.list_dir(folder) if not child.name.startswith(".")]
