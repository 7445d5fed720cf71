"""The one reader of users' text: compression, byte-order marks, encodings and line ends."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from bert_jax.errors import InputError
from bert_jax.storage import limits
from bert_jax.storage.files import Path

_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_SURROGATE = re.compile("[\ud800-\udfff]")

# Decoding runs ahead of the line being read. Marking a bad byte, where raising would be usual,
# lets the error name the line that holds it.
codecs.register_error("bert_jax.mark", lambda error: ("\udcff", error.end))  # type: ignore[attr-defined]


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Streams (line number, line without its end). Only LF, CRLF and CR end a line."""
    number, most = 0, limits.MAX_LINE_CHARS
    with _explaining_faults(lambda: f"{path}:{number + 1}"), _open_text(path, encoding) as file:
        while line := file.readline(most + 1):
            number += 1
            line = line.removesuffix("\n")
            if len(line) > most:
                raise InputError(f"{path}:{number}: the line is over {most:,} characters long.")
            if number == 1 or not line.isascii():
                _check_decoding(line, path, number, file.encoding)
            # Joining files with `cat` leaves their marks at the start of inner lines.
            yield number, line.removeprefix("\ufeff") if number > 1 else line


def read_whole(path: Path, encoding: str = "utf-8") -> str:
    """All of a file, with LF for every line end."""
    parts, room = [], limits.MAX_DOCUMENT_CHARS
    with _explaining_faults(lambda: str(path)), _open_text(path, encoding) as file:
        while part := file.read(2**20):
            parts.append(part)
            if (room := room - len(part)) < 0:
                raise InputError(
                    f"{path} is over {limits.MAX_DOCUMENT_CHARS:,} characters long, too long to "
                    "read whole. Records that are stored as JSON Lines have no such limit."
                )
        _check_decoding(text := "".join(parts), path, 1, file.encoding)
    return text.replace("\n\ufeff", "\n")  # As in read_lines: the marks of joined files.


def read_json_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, dict[str, Any]]]:
    """Streams (line number, object), passing over blank lines."""
    for number, line in read_lines(path, encoding):
        if not line.strip():
            continue
        try:
            record = limits.parse_json(line)
        except ValueError as error:
            reason = getattr(error, "msg", error)
            raise InputError(
                f"{path}:{number}: expected one JSON object on each line ({reason})."
            ) from None
        if not isinstance(record, dict):
            raise InputError(f'{path}:{number}: expected a JSON object, as in {{"text": ...}}.')
        yield number, record


def read_json_document(path: Path, encoding: str = "utf-8") -> Any:
    """A user's file that is one JSON value."""
    text = read_whole(path, encoding)
    try:
        return limits.parse_json(text)
    except ValueError as error:
        line, reason = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise InputError(f"{path}:{line}: not valid JSON ({reason}).") from None


def without_surrogates(text: str) -> str:
    """Replaces the half characters that JSON escapes can spell, one for one, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _check_decoding(text: str, path: Path, first_line: int, encoding: str) -> None:
    if not text.isascii() and (mark := _SURROGATE.search(text)):
        line = first_line + text.count("\n", 0, mark.start())
        raise InputError(
            f"{path}:{line}: not valid {encoding.removesuffix('-sig')}. If the file is text, name "
            "its encoding, as in --encoding=cp1252, or --config.data.encoding for a task's data."
        )
    if first_line == 1 and "\0" in text[:2] and text.count("\0") * 3 > len(text):
        raise InputError(
            f"{path}:1: looks like UTF-16 without a byte-order mark, or is not text. "
            "Name its encoding, as in --encoding=utf-16-le."
        )


@contextlib.contextmanager
def _explaining_faults(place: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{place()}: cannot be read: {error}") from None


@contextlib.contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    with contextlib.ExitStack() as stack:
        try:
            stream: Any = stack.enter_context(path.open("rb"))
        except FileNotFoundError:
            raise InputError(f"{path} does not exist.") from None
        magic = _peek(stream)
        for pattern, decompress in _DECOMPRESSORS.items():
            if re.match(pattern, magic):
                stream = stack.enter_context(decompress(stream))
        start = _peek(stream)
        encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), encoding)
        try:
            file = io.TextIOWrapper(stream, encoding, errors="bert_jax.mark")
        except LookupError:
            raise InputError(f"--encoding: {encoding!r} is not a known text encoding.") from None
        with file:
            yield file


def _peek(stream: Any) -> bytes:
    if hasattr(stream, "peek"):  # A pipe cannot seek.
        return stream.peek(16)
    start = stream.read(16)
    stream.seek(0)
    return start
