"""Merging finished shards into a corpus. No shard is rewritten: a bit mask drops documents."""

import collections
import concurrent.futures
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, UInt64

from bert_jax.data.corpus import shards
from bert_jax.data.corpus.split import OFFSET_DTYPE, Split, token_dtype
from bert_jax.data.corpus.store import ShardStore
from bert_jax.data.prepare import duplicates, heldout
from bert_jax.data.prepare.summaries import ShardSummary
from bert_jax.data.randomness import mix
from bert_jax.errors import InputError
from bert_jax.storage import files

# The held-out documents and the token counts come from about this many shards.
SAMPLED_SHARDS = 256
_READ_AHEAD = 32  # Parallel reads hide a bucket's latency.

Hashes: TypeAlias = UInt64[np.ndarray, " documents"]
DocumentMask: TypeAlias = Bool[np.ndarray, " documents"]


class FinishedShard(NamedTuple):
    input: str
    summary: files.Path


class Merge:
    def __init__(self, finished: list[FinishedShard], store: ShardStore, vocab_size: int) -> None:
        self._finished, self._store, self._vocab_size = finished, store, vocab_size
        self.inputs = {shard.input: collections.Counter[str]() for shard in finished}
        self._longest = 0
        for (name, _), summary in zip(finished, _summaries(finished), strict=True):
            counts = {k: x for k, x in summary._asdict().items() if isinstance(x, int)}
            self.inputs[name].update(counts | _sizes(summary, summary.tokens > 0))
            self._longest = max(self._longest, int(summary.tokens.max(initial=0)))
        if not self._total("tokens"):
            raise InputError("--input holds no text.")
        self._sample = _sample_shards(finished)

    def choose_heldout(self, fraction: float) -> Hashes:
        """Returns the hashes of the documents to hold out."""
        if not fraction:
            return np.zeros(0, np.uint64)
        fraction = heldout.capped(fraction, self._total("documents"), self._total("tokens"))
        sample = [self._finished[n] for n in self._sample]
        numbers = {name: n for n, name in enumerate(self.inputs)}
        parts = [
            (summary.hashes, summary.tokens, np.full(len(summary.tokens), numbers[name], np.int32))
            for (name, _), summary in zip(sample, _summaries(sample), strict=True)
        ]
        hashes, tokens, inputs = map(np.concatenate, zip(*parts, strict=True))
        wanted = {numbers[name]: fraction * stats["tokens"] for name, stats in self.inputs.items()}
        return hashes[heldout.choose_heldout(hashes, tokens.astype(np.int64), inputs, wanted)]

    def load_heldout(self, finished: list[FinishedShard]) -> tuple[list[Split], Hashes]:
        """Returns the documents of the `--heldout` files, and their hashes."""
        summaries = list(_summaries(finished))
        if not any(len(summary.hashes) for summary in summaries):
            raise InputError("--heldout holds no text.")
        return [*map(self._load, summaries)], np.concatenate([x.hashes for x in summaries])

    def write(self, given: list[Split], hashes: Hashes, dedupe: bool) -> dict[str, Any]:
        """Writes the table, held-out documents and token counts. Returns the manifest's entries.

        Documents with one of the `hashes` are dropped from training. The held-out set is `given`,
        or else the first copy of each of those documents.
        """
        table = np.zeros(len(self._finished), shards.TABLE)
        held, missing = list(given), set() if given else set(hashes.tolist())
        counts, first = np.zeros(self._vocab_size, OFFSET_DTYPE), 0
        with self._repeats(dedupe) as repeats:
            for number, summary in enumerate(_summaries(self._finished)):
                stats = self.inputs[self._finished[number].input]
                is_held = np.isin(summary.hashes, hashes)
                dropped = is_held | repeats[first : (first := first + len(is_held))]
                table[number] = self._table_row(summary, dropped)
                taken = np.zeros_like(dropped)
                if number in self._sample:
                    split = self._load(summary)
                    taken = _first_copies(summary.hashes, is_held, missing)
                    held.append(split.select(taken))
                    counts += np.bincount(split.select(~dropped).tokens, minlength=len(counts))
                stats.update(heldout_tokens=_sizes(summary, taken)["tokens"])
                stats.update(duplicates=int((dropped & ~taken).sum()))
        if not len(table := table[table["documents"] > 0]):
            raise InputError("Every document of --input is in --heldout too.")
        return self._manifest(table, Split.join(held), counts)

    def _manifest(self, table: np.ndarray, held: Split, counts: np.ndarray) -> dict[str, Any]:
        contents = {
            "table": table.tobytes(),
            "heldout": shards.encode(held),
            "counts": counts.tobytes(),
        }
        sizes = dict(
            documents=held.num_documents, sentences=held.num_sentences, tokens=len(held.tokens)
        )
        reported = ("documents", "tokens", "heldout_tokens", "duplicates")
        return {
            **{name: size + int(table[name].sum(dtype=np.int64)) for name, size in sizes.items()},
            "heldout": sizes,
            "shards": len(table),
            "longest_document": self._longest,
            "unknown_rate": self._total("unknown_tokens") / self._total("tokens"),
            **{k: self._total(k) for k in ("skipped_documents", "skipped_sentences", "duplicates")},
            "inputs": {name: {k: self.inputs[name][k] for k in reported} for name in self.inputs},
            "files": {name: self._store.write(content) for name, content in contents.items()},
        }

    def _table_row(self, summary: ShardSummary, dropped: DocumentMask) -> tuple[Any, ...]:
        bits = self._store.write(np.packbits(dropped).tobytes()) if dropped.any() else ""
        sizes = _sizes(summary, ~dropped).values()
        return summary.shard, bits, *sizes, summary.chunks[~dropped].sum(0)

    def _repeats(self, dedupe: bool) -> contextlib.AbstractContextManager[np.ndarray]:
        if not dedupe:
            return contextlib.nullcontext(np.broadcast_to(False, self._total("documents")))
        hashes = (summary.hashes for summary in _summaries(self._finished))
        return duplicates.repeats(hashes, self._total("documents"))

    def _load(self, summary: ShardSummary) -> Split:
        return shards.decode(self._store.read(summary.shard), token_dtype(self._vocab_size))

    def _total(self, name: str) -> int:
        return sum(stats[name] for stats in self.inputs.values())


def _sizes(summary: ShardSummary, kept: DocumentMask) -> dict[str, int]:
    sums = (kept.sum(), summary.sentences[kept].sum(), summary.tokens[kept].sum())
    return dict(zip(("documents", "sentences", "tokens"), map(int, sums), strict=True))


def _first_copies(hashes: Hashes, is_held: DocumentMask, missing: set[int]) -> DocumentMask:
    """Marks the first copy of each document in `missing`, and removes it from that set."""
    taken = np.zeros_like(is_held)
    for index in np.flatnonzero(is_held):
        taken[index] = int(hashes[index]) in missing
        missing.discard(int(hashes[index]))
    return taken


def _sample_shards(finished: Sequence[FinishedShard]) -> dict[int, None]:
    """Returns an ordered set of random shard numbers, with at least one from every input."""
    shuffled = np.argsort(mix(np.arange(len(finished)))).tolist()
    one_per_input = {finished[number].input: number for number in reversed(shuffled)}
    return dict.fromkeys(sorted({*shuffled[:SAMPLED_SHARDS], *one_per_input.values()}))


def _summaries(finished: Sequence[FinishedShard]) -> Iterator[ShardSummary]:
    paths = (shard.summary for shard in finished)
    with concurrent.futures.ThreadPoolExecutor(_READ_AHEAD) as pool:
        while group := list(itertools.islice(paths, _READ_AHEAD)):
            # Parsed here: in Python 3.11, `np.load` can fail when threads call it at once.
            yield from map(ShardSummary.from_bytes, pool.map(lambda path: path.read_bytes(), group))
