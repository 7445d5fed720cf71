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
from bert_jax.errors import InputError
from bert_jax.storage import files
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


class NoSuchSplit(InputError):
    pass


@dataclasses.dataclass(frozen=True)
class Source:
    path: files.Path
    encoding: str = "utf-8"
    tfds_split: str | None = None
    more_paths: tuple[files.Path, ...] = ()  # of a split in several Parquet or Arrow files

    def __str__(self) -> str:
        return f"{self.path}[{self.tfds_split}]" if self.tfds_split else str(self.path)

    @property
    def has_records(self) -> bool:
        """True for TFDS, Parquet and Arrow, whose fields have names and types."""
        return bool(self.tfds_split) or columnar.is_columnar(self.path)

    def records(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields the place and the fields of each record, of one of those formats or of JSON."""
        if self.tfds_split:
            for number, record in enumerate(tfds.read_plain_records(self.path, self.tfds_split)):
                yield f"{self}, record {number}", record
        elif self.has_records:
            for path in (self.path, *self.more_paths):
                for number, record in enumerate(columnar.read_records(path), 1):
                    yield f"{path}, row {number}", record
        else:
            yield from read_json_records(self.path, self.encoding)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The names of the files in a task's folder."""

    patterns: tuple[str, ...]  # of file names, tried in order, with {} for the split's name
    folder: str = ""  # its usual name, so that the folder above it will do too

    def find(self, name: str, split: str, encoding: str = "utf-8") -> Source:
        """Returns the split in `name`: a folder, `tfds:NAME`, or a file, which is any split."""
        is_tfds = name.startswith(_TFDS)
        path = tfds.find_dataset(name.removeprefix(_TFDS)) if is_tfds else files.as_input(name)
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if not path.is_dir():
            is_pipe = files.is_local(path) and not os.path.isfile(path)
            return Source(_spooled(path) if is_pipe else path, encoding)
        if saved := columnar.saved_files(path):  # One split, like a file.
            return Source(saved[0], more_paths=tuple(saved[1:]))
        own = (child for child in files.list_dir(path) if _plain(child.name) == _plain(self.folder))
        path = next((child for child in own if self.folder and child.is_dir()), path)
        if found := self._file_in(path, split):
            return Source(found, encoding)
        if parts := _columnar_files(path, split):
            return Source(parts[0], more_paths=tuple(parts[1:]))
        if not tfds.holds_dataset(path) or (path / "dataset_dict.json").exists():
            expected = " or ".join(SPLIT_NAMES[split][:3])
            raise NoSuchSplit(f"{path} has no file named like {expected}. Give the file itself.")
        built = tfds.find_dataset(str(path))
        present = tfds.split_names(built)
        if not (named := [known for known in SPLIT_NAMES[split] if known in present]):
            raise NoSuchSplit(f"{built} has no {split} split, only {', '.join(present)}.")
        return Source(built, tfds_split=named[0])

    def _file_in(self, folder: files.Path, split: str) -> files.Path | None:
        entries, names = files.list_dir(folder), "|".join(SPLIT_NAMES[split])
        for pattern in (*self.patterns, r"{}\.jsonl", r"{}\.xlsx"):
            expression = pattern.format(f"({names})") + r"(\.gz|\.bz2|\.xz|\.zst)?"
            found = [path for path in entries if re.fullmatch(expression, path.name, re.IGNORECASE)]
            found = [path for path in found if not path.is_dir()]
            if len(found) > 1:
                raise InputError(
                    f"{folder} has several {split} files: {', '.join(p.name for p in found)}. "
                    "Give the one you mean."
                )
            if found:
                return found[0]
        return None


@functools.cache
def _spooled(pipe: files.Path) -> files.Path:
    """Returns a temporary copy of a pipe, because a task's file is read more than once."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    with pipe.open("rb") as source, (copy := files.Path(folder) / pipe.name).open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def _columnar_files(folder: files.Path, split: str) -> list[files.Path]:
    """Returns a split's files, as `datasets` saves them or like `data/train-0-of-2.parquet`."""
    for name in SPLIT_NAMES[split]:
        stems = {folder: name, folder / "data": name, folder / name: "(?!cache-).*"}
        for place, stem in stems.items():
            pattern = re.compile(rf"{stem}(-\d.*)?", re.IGNORECASE)
            paths = filter(columnar.is_columnar, files.list_dir(place))
            if found := [path for path in paths if pattern.fullmatch(path.stem)]:
                return found
    return []


def _plain(name: str) -> str:
    return name.replace("-", "").lower()
