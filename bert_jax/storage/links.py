"""Keeping a model or a corpus from leading its reader to files outside its folder."""

import os
import pathlib
import re

from bert_jax.errors import InputError
from bert_jax.storage import files


def plain_name(name: object, named_in: object) -> str:
    """A name from a file's contents, once it is known to be that of a file in the same folder."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{named_in} refers to {name!r}, which is not a plain file name.")
    return name


def inside(folder: files.Path, *names: str) -> files.Path:
    """`folder / names`, once no link at or below it leads out. `folder` itself may be a link."""
    path = folder.joinpath(*names)
    if files.is_remote(folder):
        return path
    home = pathlib.Path(os.path.realpath(folder))
    # In Hugging Face's cache, a snapshot's files are links to its blobs.
    in_cache = [up for up in home.parents if up.name == "snapshots" and _is_cached_model(up.parent)]
    allowed = [home, *(up.parent / "blobs" for up in in_cache)]
    pending, seen = [pathlib.Path(path)], set()
    while pending:
        entry = pending.pop()
        target = pathlib.Path(os.path.realpath(entry))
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


def _is_cached_model(folder: pathlib.Path) -> bool:
    return folder.name.startswith("models--")
