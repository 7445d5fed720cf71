"""Dividing the input into units of work, and a unit's text into shards.

Both depend only on the input, so the corpus is the same for any number of workers and hosts.
"""

import dataclasses
import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from bert_jax.data.prepare.layouts import Passage
from bert_jax.data.prepare.sources import ReadOptions, Source, Tally, WholeJson, WholeSource

# A unit's least and greatest size. Small units keep all cores busy, and large ones fill shards.
UNIT_BYTES = (2**20, 2**26)
MAX_SHARD_CHARS = 2**24
_WANTED_UNITS = 64


@dataclasses.dataclass(frozen=True)
class Unit:
    input: str
    sources: Sequence[Source]
    shard_chars: int
    options: ReadOptions
    name: str  # a digest of everything that its shards depend on

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    @property
    def may_be_shared(self) -> bool:
        """Whether several processes may each read all of it."""
        return not any(isinstance(source, WholeJson) for source in self.sources)

    def shards(self, tally: Tally) -> Iterator[tuple[int, Iterator[Passage]]]:
        """Yields each shard's number and passages. A shard ends with the document that fills it."""
        passages = (p for source in self.sources for p in source.read(self.options, tally))
        number = size = 0

        def shard_of(passage: Passage) -> int:
            nonlocal number, size
            if passage.opens_document and size >= self.shard_chars:
                number, size = number + 1, 0
            size += passage.size
            return number

        return itertools.groupby(passages, shard_of)


def units_of(
    inputs: Mapping[str, list[WholeSource]], options: ReadOptions, method: str
) -> list[Unit]:
    """Groups each input's sources into units. `method` is a digest of how text is tokenized."""
    total = sum(source.size for sources in inputs.values() for source in sources)
    unit_bytes = int(np.clip(2 ** (total // _WANTED_UNITS).bit_length(), *UNIT_BYTES))
    shard_chars, units = min(2 * unit_bytes, MAX_SHARD_CHARS), []
    for name, sources in inputs.items():
        pieces = (piece for source in sources for piece in source.pieces(unit_bytes, options))
        for group in _grouped(pieces, unit_bytes):
            unit_name = digest([method, shard_chars, identities(group)])
            units.append(Unit(name, group, shard_chars, options, unit_name))
    return units


def identities(sources: Iterable[Source]) -> list[dict[str, object]]:
    return [vars(source) for source in sources]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=os.fspath).encode()).hexdigest()[:16]


def _grouped(sources: Iterable[Source], min_bytes: int) -> Iterator[list[Source]]:
    group, size = [], 0
    for source in sources:
        group.append(source)
        if (size := size + source.size) >= min_bytes:
            yield group
            group, size = [], 0
    if group:
        yield group
