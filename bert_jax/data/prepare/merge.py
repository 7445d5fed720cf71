"""Making a corpus of finished shards. No shard is written again: a document is dropped by a bit."""

import collections
import concurrent.futures
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, UInt64

from bert_jax.data.corpus import shards
from bert_jax.data.corpus.split import OFFSET_DTYPE, Split, token_dtype
from bert_jax.data.corpus.store import ShardStore
from bert_jax.data.prepare import duplicates, heldout
from bert_jax.data.prepare.receipts import Receipt
from bert_jax.data.randomness import mix
from bert_jax.errors import InputError
from bert_jax.storage import files

# The held-out documents and the token counts come from about this many shards.
SAMPLED_SHARDS = 256
_READ_AHEAD = 32  # receipts; a bucket answers slowly, but many times at once


class Finished(NamedTuple):
    input: str
    receipt: files.Path


class Merge:
    def __init__(self, made: Sequence[Finished], store: ShardStore, vocab_size: int) -> None:
        self._made, self._store, self._vocab_size = made, store, vocab_size
        self.inputs: dict[str, collections.Counter[str]] = collections.defaultdict(
            collections.Counter
        )
        self._longest = 0
        for (name, _), receipt in zip(made, _receipts(made), strict=True):
            counts = {k: x for k, x in receipt._asdict().items() if isinstance(x, int)}
            self.inputs[name].update(counts | _sizes(receipt, receipt.tokens > 0))
            self._longest = max(self._longest, int(receipt.tokens.max(initial=0)))
        if not self._total("tokens"):
            raise InputError("--input holds no text.")
        self._sample = _sampled(made)

    def choose_heldout(self, fraction: float) -> UInt64[np.ndarray, " held"]:
        """The hashes of the documents."""
        if not fraction:
            return np.zeros(0, np.uint64)
        fraction = heldout.capped(fraction, self._total("documents"), self._total("tokens"))
        sample, numbers = (
            [self._made[n] for n in self._sample],
            {k: n for n, k in enumerate(self.inputs)},
        )
        parts = [
            (receipt.hashes, receipt.tokens, np.full(len(receipt.tokens), numbers[name], np.int32))
            for (name, _), receipt in zip(sample, _receipts(sample), strict=True)
        ]
        hashes, tokens, inputs = map(np.concatenate, zip(*parts, strict=True))
        wanted = {numbers[name]: fraction * own["tokens"] for name, own in self.inputs.items()}
        return hashes[heldout.choose_heldout(hashes, tokens.astype(np.int64), inputs, wanted)]

    def own_heldout(self, made: Sequence[Finished]) -> tuple[list[Split], UInt64[np.ndarray, " d"]]:
        """All the documents of the user's own files, and their hashes."""
        receipts = list(_receipts(made))
        if not any(len(receipt.hashes) for receipt in receipts):
            raise InputError("--heldout holds no text.")
        return [*map(self._load, receipts)], np.concatenate([r.hashes for r in receipts])

    def write(
        self, given: list[Split], hashes: UInt64[np.ndarray, " held"], dedupe: bool
    ) -> dict[str, Any]:
        """The manifest's counts and files. Documents with these hashes are kept out of training."""
        table = np.zeros(len(self._made), shards.TABLE)
        held, lacking = list(given), set() if given else set(hashes.tolist())
        counts, first = np.zeros(self._vocab_size, OFFSET_DTYPE), 0
        with self._repeats(dedupe) as repeats:
            for number, receipt in enumerate(_receipts(self._made)):
                own, is_held = (
                    self.inputs[self._made[number].input],
                    np.isin(receipt.hashes, hashes),
                )
                dropped = is_held | repeats[first : (first := first + len(is_held))]
                table[number] = self._row(receipt, dropped)
                taken = np.zeros_like(dropped)
                if number in self._sample:
                    split, taken = self._load(receipt), _take(receipt.hashes, is_held, lacking)
                    held.append(split.select(taken))
                    counts += np.bincount(split.select(~dropped).tokens, minlength=len(counts))
                own.update(heldout_tokens=_sizes(receipt, taken)["tokens"])
                own.update(duplicates=int((dropped & ~taken).sum()))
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
            "inputs": {name: {k: own[k] for k in reported} for name, own in self.inputs.items()},
            "files": {name: self._store.write(content) for name, content in contents.items()},
        }

    def _row(self, receipt: Receipt, dropped: Bool[np.ndarray, " d"]) -> tuple[Any, ...]:
        bits = self._store.write(np.packbits(dropped).tobytes()) if dropped.any() else ""
        return (
            receipt.shard,
            bits,
            *_sizes(receipt, ~dropped).values(),
            receipt.chunks[~dropped].sum(0),
        )

    def _repeats(self, dedupe: bool) -> contextlib.AbstractContextManager[np.ndarray]:
        if not dedupe:
            return contextlib.nullcontext(np.broadcast_to(False, self._total("documents")))
        hashes = (receipt.hashes for receipt in _receipts(self._made))
        return duplicates.repeats(hashes, self._total("documents"))

    def _load(self, receipt: Receipt) -> Split:
        return shards.decode(self._store.read(receipt.shard), token_dtype(self._vocab_size))

    def _total(self, name: str) -> int:
        return sum(own[name] for own in self.inputs.values())


def _sizes(receipt: Receipt, kept: Bool[np.ndarray, " d"]) -> dict[str, int]:
    sums = (kept.sum(), receipt.sentences[kept].sum(), receipt.tokens[kept].sum())
    return dict(zip(("documents", "sentences", "tokens"), map(int, sums), strict=True))


def _take(
    hashes: UInt64[np.ndarray, " d"], is_held: Bool[np.ndarray, " d"], lacking: set[int]
) -> Bool[np.ndarray, " d"]:
    """The first copy of each held-out document that is still lacking."""
    taken = np.zeros_like(is_held)
    for index in np.flatnonzero(is_held):
        taken[index] = int(hashes[index]) in lacking
        lacking.discard(int(hashes[index]))
    return taken


def _sampled(made: Sequence[Finished]) -> dict[int, None]:
    """The numbers of some shards at random, in order. Every input has at least one."""
    shuffled = np.argsort(mix(np.arange(len(made)))).tolist()
    each = {made[number].input: number for number in reversed(shuffled)}
    return dict.fromkeys(sorted({*shuffled[:SAMPLED_SHARDS], *each.values()}))


def _receipts(made: Sequence[Finished]) -> Iterator[Receipt]:
    paths = (shard.receipt for shard in made)
    with concurrent.futures.ThreadPoolExecutor(_READ_AHEAD) as pool:
        while group := list(itertools.islice(paths, _READ_AHEAD)):
            # Parsed here: in Python 3.11, `np.load` can fail when threads call it at once.
            yield from map(Receipt.from_bytes, pool.map(lambda path: path.read_bytes(), group))
