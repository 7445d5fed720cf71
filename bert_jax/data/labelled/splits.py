"""Finding the train, dev or test part of a task's data: a file, or a split of a TFDS set."""

import atexit
import dataclasses
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

from bert_jax.data import columnar, tfds
from bert_jax.data.labelled.account import Account
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.storage.numbered import refuse_missing_parts
from bert_jax.storage.text import read_json_records

# The names that files and TFDS have for each split.
SPLIT_NAMES = {
    "train": ("train",),
    "dev": ("dev", "val", "valid", "validation", "testa", "dev_matched", "validation_matched"),
    "dev_mismatched": ("dev_mismatched", "validation_mismatched"),
    "test": ("test", "testb", "test_matched"),
    "test_mismatched": ("test_mismatched",),
}
_TFDS = "tfds:"
_COMPRESSED = r"(\.gz|\.bz2|\.xz|\.zst)?"


class NoSuchSplit(InputError):
    pass


@dataclasses.dataclass(frozen=True)
class Source:
    """One table, the settings by which it is read, and the account of its last reading."""

    path: files.Path
    encoding: str = "utf-8"
    tfds_split: str | None = None
    more_paths: tuple[files.Path, ...] = ()  # of a split in several parts
    use: str | None = None  # "train" or "dev" in a run, and None in `evaluate` and `predict`
    conditions: tuple[str, ...] = ()  # like COLUMN=VALUE, which a labelled row must meet
    unused_columns: tuple[str, ...] = ()  # that the user has said to pass over
    old_rules: bool = False  # whether it is read for a stored run of behavior_version 1
    account: Account = dataclasses.field(default_factory=Account, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.path}[{self.tfds_split}]" if self.tfds_split else str(self.path)

    @property
    def has_records(self) -> bool:
        """True for TFDS, Parquet and Arrow, whose fields have names and types."""
        return bool(self.tfds_split) or columnar.is_columnar(self.path)

    @property
    def parts(self) -> list["Source"]:
        """The same source for each of its files."""
        paths = self.path, *self.more_paths
        return [dataclasses.replace(self, path=path, more_paths=()) for path in paths]

    @property
    def is_sheet(self) -> bool:
        return self.path.suffix.lower() == ".xlsx"

    @property
    def rows_key(self) -> str:
        """The config key that holds `conditions`."""
        return f"data.{self.use or 'dev'}_rows"

    def records(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields the place and the fields of each record, of one of those formats or of JSON."""
        if self.tfds_split:
            for number, record in enumerate(tfds.read_plain_records(self.path, self.tfds_split)):
                yield f"{self}, record {number}", record
            return
        for path in (self.path, *self.more_paths):
            if columnar.is_columnar(path):
                for number, record in enumerate(columnar.read_records(path), 1):
                    yield f"{path}, row {number}", record
            else:
                yield from read_json_records(path, self.encoding)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The names of the files in a task's folder."""

    patterns: tuple[str, ...]  # of file names, tried in order, with {} for the split's name
    folder: str = ""  # its usual name, so that the folder above it will do too

    def find(self, name: str, split: str, encoding: str = "utf-8", alone: bool = True) -> Source:
        """Returns the split in `name`: a folder, `tfds:NAME`, or with `alone` a single table."""
        is_tfds = name.startswith(_TFDS)
        path = tfds.find_dataset(name.removeprefix(_TFDS)) if is_tfds else files.as_input(name)
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if parts := _table_at(path):
            if not alone:
                kind = "one table" if path.is_dir() else "a file"
                raise InputError(f"{path} is {kind}. Give files in data.train and data.dev.")
            return _source(parts, encoding)
        own = (child for child in files.list_dir(path) if _plain(child.name) == _plain(self.folder))
        path = next((child for child in own if self.folder and child.is_dir()), path)
        if parts := self._file_in(path, split) or _parts_in(path, split):
            return _source(parts, encoding)
        if not tfds.holds_dataset(path) or (path / "dataset_dict.json").exists():
            expected = " or ".join(SPLIT_NAMES[split][:3])
            raise NoSuchSplit(f"{path} has no file named like {expected}. Give the file itself.")
        built = tfds.find_dataset(str(path))
        present = tfds.split_names(built)
        if not (named := [known for known in SPLIT_NAMES[split] if known in present]):
            raise NoSuchSplit(f"{built} has no {split} split, only {', '.join(present)}.")
        return Source(built, tfds_split=named[0])

    def _file_in(self, folder: files.Path, split: str) -> list[files.Path]:
        entries, names = files.list_dir(folder), "|".join(SPLIT_NAMES[split])
        for pattern in (*self.patterns, r"{}\.jsonl", r"{}\.xlsx"):
            expression = pattern.format(f"({names})") + _COMPRESSED
            found = [path for path in entries if re.fullmatch(expression, path.name, re.IGNORECASE)]
            found = [path for path in found if not path.is_dir()]
            if len(found) > 1:
                raise InputError(
                    f"{folder} has several {split} files: {', '.join(p.name for p in found)}. "
                    "Give the one you mean."
                )
            if found:
                return found
        return []


def table_named(folder: files.Path, stem: str, encoding: str) -> Source | None:
    """Returns the folder's table of that name, in any format and in any number of parts."""
    parts = _named(folder, rf"{stem}(-\d.*)?") or _named(folder / stem, r"[^._].*")
    return _source(_whole(parts), encoding) if parts else None


def _source(parts: list[files.Path], encoding: str) -> Source:
    return Source(parts[0], encoding, more_paths=tuple(parts[1:]))


def _table_at(path: files.Path) -> list[files.Path]:
    """Returns the files of the one table at a path: a file, a pipe, or a folder of parts."""
    if not path.is_dir():
        is_pipe = files.is_local(path) and not os.path.isfile(path)
        return [_spooled(path) if is_pipe else path]
    return _whole(columnar.saved_files(path) or _named(path, r"part[-_.]?\d.*"))


def _parts_in(folder: files.Path, split: str) -> list[files.Path]:
    """Returns a split's files, as `datasets` or Spark saves them, or like `train-0-of-2.csv`."""
    for name in SPLIT_NAMES[split]:
        stem = rf"{name}(-\d.*|[-_.]part[-_.]?\d.*|[_.]\d+[-_]of[-_]\d.*)?"
        stems = {folder: stem, folder / "data": stem}
        stems |= dict.fromkeys([folder / name, folder / f"{name}.parquet"], "(?!cache-)[^._].*")
        for place, pattern in stems.items():
            if found := _named(place, pattern):
                return _whole(found)
    return []


def _named(folder: files.Path, stem: str) -> list[files.Path]:
    """Returns the folder's tables whose names fit. Columnar files go before those of text."""
    entries = files.list_dir(folder)
    for suffixes in (columnar.SUFFIXES, (".jsonl", ".json", ".csv", ".tsv")):
        pattern = f"{stem}({'|'.join(map(re.escape, suffixes))}){_COMPRESSED}"
        paths = [p for p in entries if re.fullmatch(pattern, p.name, re.IGNORECASE)]
        if found := [path for path in paths if not path.is_dir()]:
            return found
    return []


def _whole(parts: list[files.Path]) -> list[files.Path]:
    refuse_missing_parts(parts)
    if len({tuple(re.findall(r"\.[a-z]\w*", part.name.lower())) for part in parts}) > 1:
        names = ", ".join(part.name for part in parts)
        raise InputError(f"{parts[0].parent} has parts of several formats: {names}.")
    return [part for part in parts if part.stat().length] or parts  # Spark writes empty parts.


@functools.cache
def _spooled(pipe: files.Path) -> files.Path:
    """Returns a temporary copy of a pipe, because a task's file is read more than once."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    with pipe.open("rb") as source, (copy := files.Path(folder) / pipe.name).open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def _plain(name: str) -> str:
    return name.replace("-", "").lower()
