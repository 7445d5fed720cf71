"""What a very large corpus costs a host: the time and memory to its first batch, and its rate.

The corpus is made up. Its table lists a few dozen real shards again and again, so every window is
read, checked and cut as a real one would be. They are dropped from the page cache before each
measurement, and after each read.

python -m benchmarks.full_size_corpus
"""

import itertools
import json
import os
import pathlib
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.table import print_table
from bert_jax.data import corpus
from bert_jax.data.corpus import shards
from bert_jax.data.corpus.store import ShardStore
from bert_jax.data.prepare.summaries import ShardSummary
from bert_jax.storage import files
from bert_jax.tokenization import SPECIAL_TOKENS, WordPiece

REAL_SHARDS, DOCUMENTS_EACH = 48, 5_000
BATCH, LATE_STEP, TIMED_STEPS = 256, 900_000, 5_000  # The timed steps pass through three windows.


def write_corpora(folder: pathlib.Path, sizes: dict[str, int]) -> None:
    tokenizer = WordPiece([*SPECIAL_TOKENS, *map(str, range(30_000))], True, True)
    rng, store = np.random.default_rng(0), ShardStore(files.Path(folder))
    table = np.zeros(REAL_SHARDS, shards.TABLE)
    for number in range(REAL_SHARDS):
        documents = rng.geometric(1 / 27, DOCUMENTS_EACH)
        sentences = rng.integers(5, 51, documents.sum())
        tokens = rng.integers(5, 30_000, sentences.sum(), np.uint16)
        split = corpus.Split.from_sizes(tokens, sentences, documents)
        made = ShardSummary.of(store.write(shards.encode(split)), split, 0, 0, 0)
        table[number] = (
            made.shard,
            "",
            len(documents),
            len(sentences),
            len(tokens),
            made.chunks.sum(0),
        )
    for name, size in sizes.items():
        listed = {
            "table": np.resize(table, round(size / table["tokens"].mean())).tobytes(),
            "heldout": shards.encode(split),
            "counts": np.ones(tokenizer.vocab_size, "<i8").tobytes(),
        }
        names = {kind: store.write(content) for kind, content in listed.items()}
        manifest = {"files": names, "fingerprint": corpus.fingerprint_of(names, tokenizer)}
        (folder / f"{name}.json").write_text(json.dumps(manifest | {"format_version": 2}))
    (folder / corpus.TOKENIZER).write_text(json.dumps(tokenizer.to_json()))


def measure(folder: str, first_step: int, steps: int) -> dict[str, object]:
    """In a process of its own, with the training loop's loader."""
    import jax

    from bert_jax.config import checked
    from bert_jax.config.curriculum import phases_of
    from bert_jax.parallel.mesh import local_mesh
    from bert_jax.tasks.pretraining import Pretraining
    from bert_jax.training.step_inputs import step_inputs

    def read_cold(store: ShardStore, name: str) -> bytes:
        content = read(store, name)
        _leave_page_cache(pathlib.Path(folder))
        return content

    read, ShardStore.read = ShardStore.read, read_cold
    config = checked(
        {"data.path": folder, "curriculum.seq_lengths": 128, "curriculum.fractions": 1}
    )
    mesh, [phase], started = local_mesh(), phases_of(config), time.monotonic()
    task = Pretraining.open(config, Pretraining.choose_tokenizer(config, None), 1)
    task.load_data()
    with step_inputs(task, mesh, phase, first_step) as inputs:
        jax.block_until_ready(next(inputs))
        first = time.monotonic()
        row: dict[str, object] = {"first batch, s": f"{first - started:.1f}", "GB then": _peak_gb()}
        empty = sum(
            int((np.asarray(x.batch["mask"])[:, 0] == 0).sum())
            for x in itertools.islice(inputs, steps)
        )
        rate = steps * BATCH / (time.monotonic() - first)
    shown = f"{rate:,.0f}", f"{empty / max(1, steps * BATCH):.1%}", _peak_gb()
    return row | dict(
        zip(("rows/s", "empty rows", "GB later"), shown if steps else [""] * 3, strict=True)
    )


def _peak_gb() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f}"


def _leave_page_cache(folder: pathlib.Path) -> None:
    for path in (folder / "shards").iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    sizes, rows = {"10B": 10**10, "1T": 10**12}, []
    with tempfile.TemporaryDirectory() as name:
        write_corpora(folder := pathlib.Path(name), sizes)
        for size, step in itertools.product(sizes, (0, LATE_STEP)):
            (folder / corpus.MANIFEST).write_bytes((folder / f"{size}.json").read_bytes())
            _leave_page_cache(folder)
            steps = TIMED_STEPS if (size, step) == ("1T", LATE_STEP) else 0
            command = [sys.executable, "-m", __spec__.name, name, str(step), str(steps)]
            rows.append(
                {"tokens": size, "step": step} | json.loads(subprocess.check_output(command))
            )
    print_table(rows)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], *map(int, sys.argv[2:])))) if sys.argv[1:] else main()
