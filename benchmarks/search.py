"""Times exact search against its matmul. With --pairs, compares the memory of two batches."""

# ruff: noqa: E402
from bert_jax.cli.allocator import keep_freed_memory

keep_freed_memory()  # As in our commands, this comes before any library starts a thread.

import argparse
import pathlib
import statistics
import time
from collections.abc import Callable

import jax
import numpy as np

from benchmarks.cpu_races import MINILM
from bert_jax.config import checked
from bert_jax.config.files import load_config
from bert_jax.tasks.retrieval.search import PASSAGES_AT_ONCE, search
from bert_jax.training.setup import set_up
from bert_jax.training.sharded_steps import Steps
from bert_jax.training.workdir.start import StartFlags

PASSAGES, QUERIES, WIDTH, DEPTH = 1_000_000, 1_000, 384, 100


def time_search() -> None:
    rng = np.random.default_rng(0)
    queries, passages = (rng.standard_normal((n, WIDTH), np.float32) for n in (QUERIES, PASSAGES))
    ids, starts = [*map(str, range(PASSAGES))], range(0, PASSAGES, PASSAGES_AT_ONCE)
    blocks = [(ids[n : n + PASSAGES_AT_ONCE], passages[n : n + PASSAGES_AT_ONCE]) for n in starts]
    placed = [jax.device_put(vectors) for _, vectors in blocks]
    matmul = jax.jit(lambda a, b: a @ b.T)
    programs: dict[str, Callable[[], object]] = {
        "search": lambda: search(queries, blocks, DEPTH),
        "matmul": lambda: [matmul(queries, block).block_until_ready().shape for block in placed],
    }
    seconds: dict[str, list[float]] = {name: [] for name in programs}
    for name in [*programs] * 4:
        started = time.monotonic()
        programs[name]()
        seconds[name].append(time.monotonic() - started)
    ours, bare = (statistics.median(own[1:]) for own in seconds.values())  # The first compiles.
    print(f"Search takes {ours:.2f} s and the matmul {bare:.2f} s: {ours / bare:.2f} times.")


def step_bytes(folder: pathlib.Path, batch: int, accumulation: int) -> int:
    """The device memory of the compiled training step: its weights, state and temporary arrays."""
    keys = {"init_from": MINILM, "data.train": str(folder), "curriculum.seq_lengths": 256}
    keys |= {"train.batch_size": batch, "train.accumulation": accumulation}
    config = checked(load_config("finetune:embed"), keys)
    stage, _, mesh, _ = set_up(config, None, StartFlags(), jax.devices())
    [phase] = stage.phases
    lowered = Steps(stage.objective, stage.config, mesh).lower_train(
        phase, max(stage.batch_sizes(phase))
    )
    memory = lowered.compile().memory_analysis()
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=pathlib.Path, help="at least 1,024 training pairs")
    if (pairs := parser.parse_args().pairs) is None:
        return time_search()
    small, large = step_bytes(pairs, 32, 1), step_bytes(pairs, 1_024, 32)
    print(
        f"32 take {small / 1e9:.2f} GB, 1,024 take {large / 1e9:.2f} GB: {large / small:.2f} times."
    )


if __name__ == "__main__":
    main()
