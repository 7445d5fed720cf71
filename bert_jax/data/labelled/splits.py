"""Finding the train, dev or test part of a task's data: a file, or a split of a TFDS set."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from bert_jax.data import tfds
from bert_jax.errors import InputError
from bert_jax.storage import files

# What files and TFDS call each split.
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

    def __str__(self) -> str:
        return f"{self.path}[{self.tfds_split}]" if self.tfds_split else str(self.path)

    def tfds_records(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each record, and its place for messages."""
        for number, record in enumerate(tfds.read_plain_records(self.path, str(self.tfds_split))):
            yield f"{self}, record {number}", record


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a task's folder is laid out."""

    patterns: tuple[str, ...]  # of file names, tried in order, with {} for the split's name
    folder: str = ""  # its usual name, so that the folder above it will do too

    def find(self, name: str, split: str, encoding: str = "utf-8") -> Source:
        """`name` is a file, which stands for any split, a folder, or `tfds:NAME`."""
        is_tfds = name.startswith(_TFDS)
        path = tfds.find_dataset(name.removeprefix(_TFDS)) if is_tfds else files.as_path(name)
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if not path.is_dir():
            return Source(path, encoding)
        own = (child for child in files.list_dir(path) if _plain(child.name) == _plain(self.folder))
        path = next((child for child in own if self.folder and child.is_dir()), path)
        if found := self._file_in(path, split):
            return Source(found, encoding)
        if not tfds.holds_dataset(path):
            expected = " or ".join(SPLIT_NAMES[split][:3])
            raise NoSuchSplit(f"{path} has no file named like {expected}. Give the file itself.")
        built = tfds.find_dataset(str(path))
        present = tfds.split_names(built)
        if not (named := [known for known in SPLIT_NAMES[split] if known in present]):
            raise NoSuchSplit(f"{built} has no {split} split, only {', '.join(present)}.")
        return Source(built, tfds_split=named[0])

    def _file_in(self, folder: files.Path, split: str) -> files.Path | None:
        entries, names = files.list_dir(folder), "|".join(SPLIT_NAMES[split])
        for pattern in self.patterns:
            expression = pattern.format(f"({names})") + r"(\.gz|\.bz2|\.xz)?"
            found = [path for path in entries if re.fullmatch(expression, path.name, re.IGNORECASE)]
            if len(found) > 1:
                raise InputError(
                    f"{folder} has several {split} files: {', '.join(p.name for p in found)}. "
                    "Give the one you mean."
                )
            if found:
                return found[0]
        return None


def _plain(name: str) -> str:
    return name.replace("-", "").lower()
