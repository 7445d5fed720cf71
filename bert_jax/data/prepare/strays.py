"""Finding the files of a folder that are of another kind than its data."""

import collections
import re
from collections.abc import Sequence

from bert_jax.data.prepare.names import RECORD_SUFFIXES, extension, uncompressed
from bert_jax.data.prepare.sources import ColumnarFile, ReadOptions, TextFile
from bert_jax.errors import InputError
from bert_jax.storage.files import Path

# Plain text and records of this size are never strays, so little can be lost by mistake.
SMALL_BYTES = 2**20
_PLAIN_TEXT = ".txt"

File = TextFile | ColumnarFile


def find_strays(found: Sequence[File], options: ReadOptions) -> dict[Path, str]:
    """Returns the files to pass over, each with the reason."""
    paths = {file.path for file in found}
    strays = {
        path: "has an unpacked copy beside it"
        for path in paths
        if uncompressed(path.name) != path.name and path.parent / uncompressed(path.name) in paths
    }
    strays |= _without_the_field([file for file in found if file.path not in strays], options)
    return strays | _of_a_minor_kind([file for file in found if file.path not in strays])


def _without_the_field(found: Sequence[File], options: ReadOptions) -> dict[Path, str]:
    """Returns the small tables that have no text, unless --text_field may be what is wrong."""
    tables = [file for file in found if extension(file.path.name) in RECORD_SUFFIXES]
    sets = collections.defaultdict(list)  # Numbered parts are strays together or not at all.
    for file in tables:
        sets[file.path.parent, re.sub(r"\d+", "", file.path.name)].append(file)
    lacking = [
        file
        for parts in sets.values()
        if all(part.size < SMALL_BYTES and _lacks_field(part, options) for part in parts)
        for file in parts
    ]
    is_most = 2 * sum(file.size for file in lacking) >= sum(file.size for file in found)
    if len(lacking) == len(tables) and is_most:
        return {}
    return {file.path: f"has no records with a field {options.text_field!r}" for file in lacking}


def _of_a_minor_kind(found: Sequence[File]) -> dict[Path, str]:
    """Returns the files of each extension that holds too little to be data. Records always are."""
    kinds, sizes = _kinds(found), collections.Counter[str]()
    for file in found:
        sizes[kinds[file]] += file.size
    known = {*RECORD_SUFFIXES, _PLAIN_TEXT}
    # A little of an unknown kind never outweighs a known one.
    weighed = [size for kind, size in sizes.items() if kind in known or size >= SMALL_BYTES]
    tenth = max(weighed if any(weighed) else sizes.values(), default=0) / 10
    minor = {kind for kind in sizes if sizes[kind] < min(tenth, SMALL_BYTES)} - RECORD_SUFFIXES
    if any(sizes[kind] for kind in known - minor):
        minor |= {kind for kind in sizes if sizes[kind] < max(tenth, SMALL_BYTES)} - known
    return {file.path: "is not of the data's kind" for file in found if kinds[file] in minor}


def _kinds(found: Sequence[File]) -> dict[File, str]:
    """Returns the extensions. Names like wiki_00 count as plain text where they are the rule."""
    kinds = {file: extension(file.path.name) for file in found}
    bare = [file for file in found if not kinds[file]]
    numbered = [file for file in bare if re.search(r"\d", file.path.name)]
    if 2 * sum(file.size for file in numbered) > sum(file.size for file in bare):
        kinds |= dict.fromkeys(numbered, _PLAIN_TEXT)
    return kinds


def _lacks_field(file: File, options: ReadOptions) -> bool:
    try:
        return file.lacks_field(options)
    except InputError:  # A damaged part is no stray. Reading it will name the fault.
        return False
