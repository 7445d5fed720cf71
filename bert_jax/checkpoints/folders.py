"""A released model's files, on a disk, in a bucket or on the Hugging Face hub."""

import contextlib
import dataclasses
import functools
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from bert_jax.checkpoints import hub
from bert_jax.errors import InputError
from bert_jax.storage import files, links

log = logging.getLogger(__name__)

Commits = Mapping[str, str]  # by the name of a model on the hub, as it was given


@dataclasses.dataclass(frozen=True)
class ModelFolder:
    name: str
    _fetch: Callable[[str], files.Path | None]
    # Raises if the hub has no model of this name. Call it when an expected file is missing.
    check_exists: Callable[[], object] = lambda: None
    commits: Commits = dataclasses.field(default_factory=dict)  # that its files come from

    def file(self, name: str) -> files.Path | None:
        """Returns a local copy of the file, or None if there is no such file."""
        return self._fetch("/".join(links.plain_name(part, self.name) for part in name.split("/")))

    def json(self, name: str, kind: type = dict) -> Any:
        return files.read_json(path, kind) if (path := self.file(name)) else None

    def within(self, path: str) -> "ModelFolder":
        """Returns a subfolder, or this folder if the path is empty."""
        if path in ("", "."):
            return self
        name = f"{self.name}/{path}"
        return dataclasses.replace(self, name=name, _fetch=lambda x: self.file(f"{path}/{x}"))


@contextlib.contextmanager
def open_folder(source: str, commits: Commits | None = None) -> Iterator[ModelFolder]:
    """Opens a path, or else `NAME` or `NAME@REVISION`. A name in `commits` opens at that commit."""
    path = files.as_path(source)
    if path.exists() and not path.is_dir():
        raise InputError(f"{source} is a file. Give the folder that holds the model.")
    if path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            fetch = functools.partial(_from_folder, path, files.Path(scratch))
            yield ModelFolder(source, functools.cache(fetch))
    elif named := hub.NAME.fullmatch(source):
        commit = (commits or {}).get(source) or hub.resolve(named["repository"], named["revision"])
        log.info("%s is read at commit %s.", source, commit)
        fetch = functools.partial(hub.download, named["repository"], commit)
        check_exists = functools.partial(fetch, "config.json", needed=True)
        yield ModelFolder(source, functools.cache(fetch), check_exists, {source: commit})
    else:
        raise InputError(f"{source} does not exist.")


def _from_folder(folder: files.Path, scratch: files.Path, name: str) -> files.Path | None:
    if not links.inside(folder, name).exists():
        return None
    if not files.is_remote(folder):
        return folder / name
    return (folder / name).copy(scratch / name.replace("/", "_"), overwrite=True)
