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
    # Raises if the hub has no model of this name. Call it when an expected file is missing.
    check_exists: Callable[[], object] = lambda: None

    def file(self, name: str) -> files.Path | None:
        """Returns a local copy of the file, or None if there is no such file."""
        return self._fetch("/".join(links.plain_name(part, self.name) for part in name.split("/")))

    def json(self, name: str, kind: type = dict) -> Any:
        return files.read_json(path, kind) if (path := self.file(name)) else None


@contextlib.contextmanager
def open_folder(source: str) -> Iterator[ModelFolder]:
    path = files.as_path(source)
    if path.exists() and not path.is_dir():
        raise InputError(f"{source} is a file. Give the folder that holds the model.")
    if path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            yield ModelFolder(source, functools.partial(_from_folder, path, files.Path(scratch)))
    elif _HUB_NAME.fullmatch(source):
        fetch = functools.partial(_from_hub, source)
        yield ModelFolder(source, functools.cache(fetch), lambda: fetch("config.json", needed=True))
    else:
        raise InputError(f"{source} does not exist.")


def _from_folder(folder: files.Path, scratch: files.Path, name: str) -> files.Path | None:
    if not links.inside(folder, name).exists():
        return None
    if not files.is_remote(folder):
        return folder / name
    return (folder / name).copy(scratch / name.replace("/", "_"), overwrite=True)


def _from_hub(repository: str, name: str, needed: bool = False) -> files.Path | None:
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        return files.Path(hub.hf_hub_download(repository, name))
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError) as error:
        failure = error
    # The library also raises "entry not found" when the hub is unreachable. That must not be taken
    # for a missing file, or the model would load without, say, its tokenizer's settings.
    cause = failure.__cause__ or failure
    status = getattr(getattr(cause, "response", None), "status_code", 0)
    is_outage = status in (408, 429) or status >= 500  # A later try may succeed.
    reason = str(cause).strip().partition("\n")[0]
    if isinstance(failure, errors.EntryNotFoundError) and not needed:
        is_known_absent = hub.try_to_load_from_cache(repository, name) is hub._CACHED_NO_EXIST
        if (status and not is_outage) or is_known_absent or hub.is_offline_mode():
            return None
        reason += "\nWith HF_HUB_OFFLINE=1, the files that are cached count as the whole model."
    raise (BertJaxError if is_outage else InputError)(
        f"{repository} is no folder here, and asking Hugging Face for its {name} failed: {reason}"
    )
