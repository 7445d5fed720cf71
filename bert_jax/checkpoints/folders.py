"""A released model's files, on a disk, in a bucket or on the Hugging Face hub."""

import contextlib
import dataclasses
import functools
import re
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from bert_jax.errors import BertJaxError, InputError
from bert_jax.storage import files, links

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


@dataclasses.dataclass(frozen=True)
class ModelFolder:
    name: str
    _fetch: Callable[[str], files.Path | None]

    def file(self, name: str) -> files.Path | None:
        """A local copy of the file, or None if there is no such file."""
        return self._fetch(links.plain_name(name, self.name))

    def json(self, name: str) -> dict[str, Any] | None:
        return files.read_json(path) if (path := self.file(name)) else None


@contextlib.contextmanager
def open_folder(source: str) -> Iterator[ModelFolder]:
    path = files.as_path(source)
    if path.exists() and not path.is_dir():
        raise InputError(f"{source} is a file. Give the folder that holds the model.")
    if path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            yield ModelFolder(source, functools.partial(_from_folder, path, files.Path(scratch)))
    elif _HUB_NAME.fullmatch(source):
        yield ModelFolder(source, functools.cache(functools.partial(_from_hub, source)))
    else:
        raise InputError(f"{source} does not exist.")


def _from_folder(folder: files.Path, scratch: files.Path, name: str) -> files.Path | None:
    if not links.inside(folder, name).exists():
        return None
    if not files.is_remote(folder):
        return folder / name
    return (folder / name).copy(scratch / name, overwrite=True)


def _from_hub(repository: str, name: str) -> files.Path | None:
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return files.Path(huggingface_hub.hf_hub_download(repository, name))
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError) as error:
        if isinstance(error, errors.EntryNotFoundError) and name != "config.json":
            return None
        status = getattr(getattr(error, "response", None), "status_code", 0)
        is_outage = status == 429 or status >= 500  # Another try may get past it.
        raise (BertJaxError if is_outage else InputError)(
            f"{repository} is not a folder here, and Hugging Face gave no {name} for it: "
            f"{str(error).strip().splitlines()[0]}"
        ) from None
