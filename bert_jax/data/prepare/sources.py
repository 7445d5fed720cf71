"""The sources of text: files, parts of files, and slices of TFDS data sets."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from bert_jax.data import columnar, tfds
from bert_jax.data.labelled.roles import HELD_OUT_SPLITS
from bert_jax.data.prepare import layouts, records
from bert_jax.data.prepare.layouts import Passage
from bert_jax.errors import InputError
from bert_jax.storage import files, text

_TFDS_SLICE_BYTES = 64 * 2**20
_MAX_TALLIED_FIELDS = 100
_SPLIT_FIELD = "split"


@dataclasses.dataclass
class Tally:
    """What reading found: the number of files in each layout, and the fields of records."""

    layouts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    fields: set[str] = dataclasses.field(default_factory=set)
    other_splits: int = 0  # records that were passed over, because they are of dev or test

    def add_fields(self, names: Iterable[str]) -> None:
        if len(self.fields) < _MAX_TALLIED_FIELDS:
            self.fields.update(names)


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    layout: str | None = None  # None: by the extension, or detected for each file
    encoding: str = "utf-8"
    text_field: str = "text"
    tfds_split: str = "train"
    language: str = "en"  # whose rules split sentences
    document_start: str | None = None  # a regular expression for a document's first line
    all_splits: bool = False  # whether to take records whose `split` field says dev or test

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

    def read(self, options: ReadOptions, tally: Tally) -> Iterator[Passage]:
        tally.layouts[layout := self.layout(options)] += 1
        if layout == "headings":
            yield from layouts.under_headings(self.path, options.encoding, options.document_start)
        elif layout in layouts.WITH_FIELDS:
            found = records.read_records(self.path, layout, options.encoding, options.text_field)
            yield from _passages(found, options, tally)
        elif layout != "empty":
            yield from layouts.read_passages(self.path, layout, options.encoding)

    def lacks_field(self, options: ReadOptions) -> bool:
        return (layout := self.layout(options)) in layouts.WITH_FIELDS and records.lacks_field(
            self.path, layout, options.encoding, options.text_field
        )

    def pieces(self, max_bytes: int, options: ReadOptions) -> Sequence["Source"]:
        """Splits a large JSON Lines file into byte ranges. Other text files stay whole."""
        layout = self.layout(options) if self.size > max_bytes else None
        if layout == "json":
            return [WholeJson(self.path, self.size, self.modified)]
        if layout != "jsonl" or not text.is_plain_utf8(self.path, options.encoding):
            return [self]
        return [
            JsonLinesRange(self.path, max_bytes, self.modified, n)
            for n in range(0, self.size, max_bytes)
        ]


class WholeJson(TextFile):
    """A large file that is parsed whole, so that only one process should hold it."""


@dataclasses.dataclass(frozen=True)
class JsonLinesRange:
    """The lines that begin in a range of a file's bytes."""

    path: files.Path
    size: int
    modified: int
    start: int

    def read(self, options: ReadOptions, tally: Tally) -> Iterator[Passage]:
        tally.layouts["jsonl"] += self.start == 0
        arguments = self.path, "jsonl", options.encoding, options.text_field
        try:
            found = records.read_records(*arguments, (self.start, self.size))
            yield from _passages(found, options, tally)
        except InputError:
            # Read from the file's start, so that the error has the true line number.
            collections.deque(_passages(records.read_records(*arguments), options, tally), 0)
            raise


@dataclasses.dataclass(frozen=True)
class ColumnarFile:
    path: files.Path
    size: int
    modified: int
    groups: tuple[int, int] | None = None  # a range of Parquet's row groups
    first_row: int = 1

    def read(self, options: ReadOptions, tally: Tally) -> Iterator[Passage]:
        tally.layouts[self.path.suffix[1:].lower()] += self.first_row == 1
        groups = range(*self.groups) if self.groups else None
        if self.first_row == 1:
            tally.add_fields(self._first_record())
        rows = columnar.read_records(self.path, (options.text_field, _SPLIT_FIELD), groups)
        found = ((f"{self.path}, row {n}", record) for n, record in enumerate(rows, self.first_row))
        yield from _passages(found, options, tally, nullable=True)

    def lacks_field(self, options: ReadOptions) -> bool:
        return bool(first := self._first_record()) and options.text_field not in first

    def _first_record(self) -> dict[str, object]:
        return next(columnar.read_records(self.path), {})

    def pieces(self, max_bytes: int, options: ReadOptions) -> Sequence["Source"]:
        if self.size <= max_bytes or not columnar.is_parquet(self.path):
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

    def read(self, options: ReadOptions, tally: Tally) -> Iterator[Passage]:
        tally.layouts["tfds"] += self.start == 0
        rows = tfds.read_records(self.path, options.tfds_split, self.start, self.stop)
        for number, record in enumerate(rows, self.start):
            tally.add_fields(record)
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


def tfds_slices(folder: files.Path, split: str) -> Iterator[TfdsSlice]:
    count, size = tfds.split_size(folder, split)
    step = max(1, math.ceil(count / max(1, size // _TFDS_SLICE_BYTES)))
    for start in range(0, count, step):
        stop = min(count, start + step)
        yield TfdsSlice(folder, size * (stop - start) // count, start, stop)


def _passages(
    found: records.Records, options: ReadOptions, tally: Tally, nullable: bool = False
) -> Iterator[Passage]:
    for where, record in found:
        tally.add_fields(record)
        split = str(record.get(_SPLIT_FIELD)).strip().lower()
        if split in HELD_OUT_SPLITS and split != options.tfds_split and not options.all_splits:
            tally.other_splits += 1
        else:
            yield from layouts.passages_of_record(record, options.text_field, where, nullable)
