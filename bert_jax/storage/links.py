"""Checks that a model or corpus does not refer to files outside its own folder."""

import os
import pathlib
import re
from collections.abc import Iterator

from bert_jax.errors import InputError
from bert_jax.storage import files


def plain_name(name: object, named_in: object) -> str:
    """Returns `name`, which was read from a file. Raises unless it is a bare file name."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{named_in} refers to {name!r}, which is not a plain file name.")
    return name


def inside(folder: files.Path, *names: str) -> files.Path:
    """Returns `folder / names`. Raises if a symlink at or below that path leads out of `folder`."""
    path = folder.joinpath(*names)
    if files.is_remote(folder):
        return path
    root = pathlib.Path(os.path.realpath(folder))
    allowed = [root, *_blob_stores(root)]
    pending, seen = [pathlib.Path(path)], set()
    while pending:
        entry = pending.pop()
        target = pathlib.Path(os.path.realpath(entry))
        if entry.is_symlink() and not target.exists():
            raise InputError(f"{entry} is a link to {target}, which does not exist.")
        if not any(map(target.is_relative_to, allowed)):
            raise InputError(
                f"{entry} is a link to {target}, outside {folder}. If you trust it, give that "
                "path itself, or copy the folder with `cp -rL`."
            )
        if target.is_dir() and target not in seen:
            seen.add(target)
            pending += map(pathlib.Path, files.list_dir(files.Path(entry)))
        elif target.exists() and not (target.is_dir() or target.is_file()):
            raise InputError(f"{entry} is not a regular file.")
    return path


def _blob_stores(folder: pathlib.Path) -> Iterator[pathlib.Path]:
    """The folders that a snapshot in Hugging Face's cache links its files to."""
    for repository in (parent.parent for parent in folder.parents if parent.name == "snapshots"):
        if repository.name.startswith(("models--", "datasets--")):
            yield repository / "blobs"
            yield repository.parent / "blobs"  # Large files are shared by the whole cache.
