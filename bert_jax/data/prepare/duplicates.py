"""Finding documents that repeat an earlier one, in bounded memory."""

import contextlib
import pathlib
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Bool, UInt64

from bert_jax.storage import files

DOCUMENTS_IN_MEMORY = 2**21
_ENTRY = np.dtype([("hash", "<u8"), ("document", "<i8")])


@contextlib.contextmanager
def repeats(
    hashes: Iterable[UInt64[np.ndarray, " d"]], documents: int
) -> Iterator[Bool[np.ndarray, " documents"]]:
    """Yields a memory-mapped array that says whether each document repeats an earlier hash.

    The hashes are partitioned into files by value, and each file is sorted separately.
    """
    files.make_dir(cache := files.cache_dir())
    advice = "Set BERT_JAX_CACHE to a folder on a larger disk."
    files.check_room(cache, documents * (_ENTRY.itemsize + 1), "--dedupe", advice)
    with tempfile.TemporaryDirectory(dir=cache) as name:
        paths = [pathlib.Path(name, str(n)) for n in range(-(-documents // DOCUMENTS_IN_MEMORY))]
        for entries in _batched(hashes):
            buckets = entries["hash"] % np.uint64(len(paths))
            ends = np.cumsum(np.bincount(buckets.astype(np.int64), minlength=len(paths)))
            parts = np.split(entries[np.argsort(buckets, kind="stable")], ends[:-1])
            for path, part in zip(paths, parts, strict=True):
                with path.open("ab") as file:
                    file.write(part.tobytes())
        is_repeat = np.memmap(pathlib.Path(name, "repeats"), bool, "w+", shape=documents)
        for entries in (np.fromfile(path, _ENTRY) for path in paths):
            _, firsts = np.unique(entries["hash"], return_index=True)
            is_repeat[np.delete(entries["document"], firsts)] = True
        yield is_repeat


def _batched(hashes: Iterable[UInt64[np.ndarray, " d"]]) -> Iterator[np.ndarray]:
    waiting, first, end = [np.zeros(0, _ENTRY)], 0, 0
    for shard in hashes:
        waiting.append(np.rec.fromarrays([shard, end + np.arange(len(shard))], _ENTRY))
        if (end := end + len(shard)) - first >= DOCUMENTS_IN_MEMORY:
            yield np.concatenate(waiting)
            waiting, first = [np.zeros(0, _ENTRY)], end
    yield np.concatenate(waiting)
