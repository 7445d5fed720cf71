"""Paths that may be local or `gs://`, and atomic writes."""

import contextlib
import json
import os
import shutil
import socket
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import IO, Any, TypeAlias

import fsspec.config
from etils import epath
from humanize import naturalsize

from bert_jax.errors import InputError, is_denied
from bert_jax.storage import limits

Path: TypeAlias = epath.Path
PathLike = str | os.PathLike[str]

_PARTIAL_SUFFIX = ".partial"

# Use gcsfs for buckets, whether or not TensorFlow happens to be installed.
os.environ.setdefault("EPATH_USE_TF", "0")
# Other hosts write to the same bucket, so a cached listing would be stale.
fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)


def is_remote(path: PathLike) -> bool:
    return os.fspath(path).startswith("gs://")


def is_local(path: PathLike) -> bool:
    return "://" not in os.fspath(path)


def as_path(path: PathLike) -> Path:
    """Returns an absolute path with `~` expanded, or a bucket path as it is."""
    text = os.fspath(path)
    if is_remote(text):
        return Path(text)
    if "://" in text:
        raise InputError(f"{text}: only local paths and gs:// are supported.")
    return Path(os.path.abspath(os.path.expanduser(text)))


def as_input(path: PathLike) -> Path:
    """Like `as_path`, but also accepts Hugging Face's read-only `hf://`."""
    return Path(path) if os.fspath(path).startswith("hf://") else as_path(path)


def comma_separated(text: str) -> list[str]:
    if os.path.exists(text):  # A name may hold a comma.
        return [text]
    return [name.strip() for name in text.split(",") if name.strip()] or [text]


def cache_dir() -> Path:
    """Returns this machine's cache folder, for compiled steps and copies of shards."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return as_path(os.environ.get("BERT_JAX_CACHE") or f"{user_cache}/bert_jax")


def make_dir(path: Path) -> None:
    if is_remote(path):  # A bucket has no folders to make.
        return
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from None


def bucket_exists(path: Path) -> bool:
    """Returns whether the path's bucket exists. Raises PermissionError if access is denied."""
    from gcsfs.retry import HttpError  # slow to import

    try:
        fsspec.filesystem("gcs").ls(os.fspath(path).split("/")[2])
    except FileNotFoundError:
        return False
    except (HttpError, OSError) as error:
        if getattr(error, "code", None) == 401 or is_denied(error):
            raise PermissionError(f"This machine may not read {path}.") from error
        raise
    return True


def check_room(folder: Path, size: int, contents: str, advice: str) -> None:
    """Raises if the folder's disk has less than `size` bytes free."""
    if size > (free := shutil.disk_usage(os.fspath(folder)).free):
        raise InputError(
            f"{folder} on {socket.gethostname()} has {naturalsize(free)} free, and needs "
            f"{naturalsize(size)} for {contents}. {advice}"
        )


def list_dir(path: Path) -> list[Path]:
    """Returns the folder's entries sorted by name, or an empty list if it does not exist."""
    try:
        return sorted(entry for entry in path.iterdir() if entry != path)
    except (FileNotFoundError, NotADirectoryError):
        return []


@contextlib.contextmanager
def atomic_writer(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that appears under its name only once it is complete."""
    if is_remote(path):
        upload = fsspec.filesystem("gcs").open(os.fspath(path), "wb")
        try:
            yield upload
        except BaseException:
            upload.discard()
            upload.closed = True  # Closing would publish what was written so far.
            raise
        upload.close()
        return
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{_PARTIAL_SUFFIX}")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path, idle_seconds: float = 0) -> None:
    """Deletes the temporary files that `atomic_writer` leaves when its process is killed."""
    for path in list_dir(folder):
        if path.name.startswith(".") and path.suffix == _PARTIAL_SUFFIX:
            with contextlib.suppress(FileNotFoundError):
                if not idle_seconds or time.time() - path.stat().mtime > idle_seconds:
                    path.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_writer(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=2).encode() + b"\n")


def read_json(path: Path, kind: type = dict) -> Any:
    """Returns the JSON object in a file, or with `kind=list` the array."""
    try:
        if path.stat().length > limits.MAX_DOCUMENT_CHARS:
            raise ValueError(f"it is over {limits.MAX_DOCUMENT_CHARS:,} bytes long")
        value = limits.parse_json(path.read_bytes(), strict=True)
    except FileNotFoundError:
        raise InputError(f"{path} is missing.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, kind):
        raise InputError(f"{path} should hold a JSON {'object' if kind is dict else 'array'}.")
    return value


def check_format(
    stored: dict[str, Any], known: int, path: Path, fields: Mapping[str, type]
) -> None:
    """Raises if the stored format version is too new, or a field is missing or of a wrong type."""
    version = stored.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version, so bert_jax did not write it.")
    if version > known:
        raise InputError(
            f"{path} has format version {version}, and this bert_jax reads up to {known}. "
            "Upgrade bert_jax."
        )
    if wrong := [name for name, kind in fields.items() if not isinstance(stored.get(name), kind)]:
        raise InputError(f"{path} is damaged: it has no valid {wrong[0]}.")
