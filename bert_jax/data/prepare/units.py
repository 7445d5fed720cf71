"""Dividing the input into units of work, and a unit's text into shards.

Both follow from the input alone, so the corpus does not depend on who does which part.
"""

import dataclasses
import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from bert_jax.data.prepare.layouts import Passage
from bert_jax.data.prepare.sources import ReadOptions, Seen, Source, Whole

# A small input has small units, so that every core gets some, and a large one full shards.
UNIT_BYTES = (2**20, 2**26)
MAX_SHARD_CHARS = 2**24
_WANTED_UNITS = 64


@dataclasses.dataclass(frozen=True)
class Unit:
    input: str
    sources: Sequence[Source]
    shard_chars: int
    options: ReadOptions
    name: str  # a digest of all that its shards depend on

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    def shards(self, seen: Seen) -> Iterator[tuple[int, Iterator[Passage]]]:
        """Each one's number and text. It ends with the document that fills it."""
        passages = (p for source in self.sources for p in source.read(self.options, seen))
        number = size = 0

        def shard_of(passage: Passage) -> int:
            nonlocal number, size
            if passage.opens_document and size >= self.shard_chars:
                number, size = number + 1, 0
            size += passage.size
            return number

        return itertools.groupby(passages, shard_of)


def units_of(inputs: Mapping[str, list[Whole]], options: ReadOptions, method: str) -> list[Unit]:
    """No unit spans two inputs. `method` is a digest of how the text is tokenized."""
    total = sum(source.size for sources in inputs.values() for source in sources)
    most = int(np.clip(2 ** (total // _WANTED_UNITS).bit_length(), *UNIT_BYTES))
    shard_chars, units = min(2 * most, MAX_SHARD_CHARS), []
    for name, sources in inputs.items():
        pieces = (piece for source in sources for piece in source.pieces(most, options))
        for group in _grouped(pieces, most):
            own = digest([method, shard_chars, identities(group)])
            units.append(Unit(name, group, shard_chars, options, own))
    return units


def identities(sources: Iterable[Source]) -> list[dict[str, object]]:
    return [vars(source) for source in sources]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=os.fspath).encode()).hexdigest()[:16]


def _grouped(sources: Iterable[Source], least: int) -> Iterator[list[Source]]:
    group, size = [], 0
    for source in sources:
        group.append(source)
        if (size := size + source.size) >= least:
            yield group
            group, size = [], 0
    if group:
        yield group
