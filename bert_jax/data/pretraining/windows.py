"""The rows of a corpus that is too large to hold, as a function of (seed, row number).

Each epoch shuffles the shards and takes them a window at a time. A window is read whole, cut into
rows like any small corpus, and shuffled. To find a row without reading the windows before it, each
shard has a fixed allowance of rows, a little more than it is expected to fill. The rows that a
window does not fill are empty.
"""

import concurrent.futures
import functools
import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from bert_jax.data.batches import Batch, in_row_order
from bert_jax.data.corpus.shards import CHUNK_LENGTHS, Shards
from bert_jax.data.corpus.split import Split
from bert_jax.data.pretraining.examples import Examples
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.randomness import Keys

log = logging.getLogger(__name__)

# These decide the allowances, so changing one changes the data order of every stored run.
_SAMPLED_QUANTILES = (0.05, 0.5, 0.95)
_SPARE = 0.005

_HELD_WINDOWS = (
    3  # the one in use, the next, and the last, from which a thread may still be reading
)


class _Epoch(NamedTuple):
    windows: list[Int[np.ndarray, " shards"]]
    first_rows: Int[np.ndarray, " windows+1"]


class WindowedShards:
    """What a corpus's phases share: the windows in memory, and a few typical shards."""

    def __init__(self, shards: Shards, window_tokens: int) -> None:
        self.shards, self.window_tokens = shards, window_tokens
        self._lock, reader = threading.Lock(), concurrent.futures.ThreadPoolExecutor(1)
        self._held = functools.lru_cache(_HELD_WINDOWS)(reader.submit)

    def fetch(self, load: Callable[..., Examples], *arguments: int) -> concurrent.futures.Future:
        with self._lock:
            return self._held(load, *arguments)

    @functools.cached_property
    def samples(self) -> dict[int, Split]:
        """By number, shards that span the corpus's range of sentence and document lengths."""
        table, numbers = self.shards.table, set()
        for unit in ("sentences", "documents"):
            order = np.argsort(table["tokens"] / table[unit], kind="stable")
            tokens = np.cumsum(table["tokens"][order], dtype=np.int64)
            numbers |= {
                *order[np.searchsorted(tokens, np.multiply(_SAMPLED_QUANTILES, tokens[-1]))]
            }
        return {int(number): self.shards.load([number]) for number in sorted(numbers)}


class Windows:
    """Like `Examples`: an endless, seekable stream of rows of one length."""

    def __init__(
        self,
        corpus: WindowedShards,
        rows: RowFormat,
        keys: Keys,
        examples_of: Callable[[Split, Keys], Examples],
    ) -> None:
        self._corpus, self._keys, self._examples_of = corpus, keys, examples_of
        self._copies = rows.masking.copies
        made = {n: examples_of(split, keys.fold("sample")) for n, split in corpus.samples.items()}
        self.shape, self._pad_id = (first := next(iter(made.values()))).shape, first.pad_id
        guesses = _guessed_rows(corpus.shards.table, rows, self.shape.seq_length)
        factor = max(examples.rows_per_epoch / guesses[n] for n, examples in made.items())
        self._allowances = np.ceil((1 + _SPARE) * factor * guesses).astype(np.int64) + 1
        self.rows_per_epoch = int(self._allowances.sum())
        self._epoch = functools.lru_cache(2)(self._plan_epoch)

    def batch(self, rows: Int[np.ndarray, " b"]) -> Batch:
        epochs, places = np.divmod(rows, self.rows_per_epoch)
        parts = []
        for epoch in np.unique(epochs).tolist():
            firsts = self._epoch(epoch).first_rows
            windows = np.where(epochs == epoch, np.searchsorted(firsts, places, "right") - 1, -1)
            for window in np.unique(windows[windows >= 0]).tolist():
                own, size = np.flatnonzero(windows == window), firsts[window + 1] - firsts[window]
                shuffle = self._keys.fold("rows", epoch, window)
                entries = shuffle.permute(places[own] - firsts[window], int(size))
                examples = self._window(epoch, window)
                if (is_filled := entries < examples.rows_per_epoch).any():
                    parts.append((own[is_filled], examples.batch(entries[is_filled])))
        empty = self.shape.empty_batch(len(rows))
        empty["token_ids"][:] = self._pad_id
        return in_row_order(parts, empty)

    def _window(self, epoch: int, window: int) -> Examples:
        examples = self._corpus.fetch(self._load, epoch, window).result()
        is_last = window + 1 == len(self._epoch(epoch).windows)
        self._corpus.fetch(self._load, *((epoch + 1, 0) if is_last else (epoch, window + 1)))
        return examples

    def _load(self, epoch: int, window: int) -> Examples:
        numbers = self._epoch(epoch).windows[window]
        keys = self._copy_keys(epoch).fold("window", window)
        examples = self._examples_of(self._corpus.shards.load(numbers), keys)
        if (excess := examples.rows_per_epoch - self._allowances[numbers].sum()) > 0:
            log.warning(
                f"A window of the corpus has {examples.rows_per_epoch:,} rows, and this epoch "
                f"leaves {excess:,} of them out. A larger data.shuffle_tokens makes that rarer."
            )
        return examples

    def _plan_epoch(self, epoch: int) -> _Epoch:
        tokens = self._corpus.shards.table["tokens"].astype(np.int64)
        order = self._copy_keys(epoch).fold("shards").permute(np.arange(len(tokens)), len(tokens))
        count = -(-tokens.sum() // self._corpus.window_tokens)
        # A shard is in the window that holds its middle.
        middles = np.cumsum(tokens[order]) - tokens[order] // 2 - 1
        starts = np.flatnonzero(np.diff(middles // -(-tokens.sum() // count))) + 1
        ends = np.cumsum(self._allowances[order])
        return _Epoch(np.split(order, starts), np.concatenate([[0], ends[starts - 1], ends[-1:]]))

    def _copy_keys(self, epoch: int) -> Keys:
        return self._keys.fold("copy", epoch if self._copies is None else epoch % self._copies)


def _guessed_rows(table: np.ndarray, rows: RowFormat, length: int) -> Float[np.ndarray, " shards"]:
    """Right but for a factor that is nearly the same for every shard.

    It uses only arithmetic that rounds alike on every machine.
    """
    filled = table["tokens"] / length
    if rows.full_sentences:
        return filled
    # Chunks grow about as 1 / length does.
    after = int(np.clip(np.searchsorted(CHUNK_LENGTHS, length), 1, len(CHUNK_LENGTHS) - 1))
    shorter, longer = CHUNK_LENGTHS[after - 1 : after + 1]
    share = min(1.0, max(0.0, (1 / length - 1 / longer) / (1 / shorter - 1 / longer)))
    chunks = share * table["chunks"][:, after - 1] + (1 - share) * table["chunks"][:, after]
    return np.clip(filled, chunks / rows.max_examples_per_row, chunks) if rows.pack else chunks
