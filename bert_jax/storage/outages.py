"""Telling a dropped connection from a bad file. Only the first is worth another try."""

import contextlib
import io
from collections.abc import Iterator
from typing import IO, Any

from bert_jax.errors import BertJaxError, is_denied
from bert_jax.storage.files import Path, is_local

_ANSWERS = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_REFUSALS = (ValueError, LookupError, TypeError)  # of a bad request, or of what was read


def is_passing(status: int) -> bool:
    """Whether a later try may succeed after this HTTP status. 0 stands for no answer."""
    return not 400 <= status < 500 or status in (408, 429)


@contextlib.contextmanager
def reaching(path: Path) -> Iterator[None]:
    """A failure to reach a remote path becomes an error after which the launchers try again."""
    try:
        yield
    except (BertJaxError, MemoryError, *_ANSWERS, *_REFUSALS):
        raise
    except Exception as error:  # Each client has its own exception types.
        status = getattr(getattr(error, "response", None), "status_code", getattr(error, "code", 0))
        if is_local(path) or is_denied(error) or not is_passing(status or 0):
            raise
        raise BertJaxError(f"{path} could not be reached: {error}") from error


def open_bytes(path: Path) -> IO[bytes]:
    """Opens a file to read. No parser can then take a dropped connection for a damaged file."""
    with reaching(path):
        file = path.open("rb")
    return file if is_local(path) else io.BufferedReader(_Remote(file, path))


class _Remote(io.RawIOBase):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self._path = file, path

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reaching(self._path):
            content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with reaching(self._path):
            return self._file.seek(offset, whence)

    def close(self) -> None:
        self._file.close()
        super().close()
