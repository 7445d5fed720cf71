"""The time to compile a training step and to run it, with and without `train.scan`.

    python -m benchmarks.scan [--size=base] [--layers=12,24] [--batch=8] [--steps=3]

Compiling includes tracing and lowering. CPU seconds are those of all of the process's threads.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.table import print_table
from bert_jax.cli.allocator import keep_freed_memory
from bert_jax.config import checked
from bert_jax.config.curriculum import phases_of
from bert_jax.configs import pretrain
from bert_jax.model import Architecture
from bert_jax.parallel.mesh import local_mesh
from bert_jax.tasks.objectives.pretraining_objective import build_objective
from bert_jax.tokenization import placeholder_tokenizer
from bert_jax.training.sharded_steps import Steps
from bert_jax.training.step import StepInput


def timed(function: Callable[..., Any], *args: Any) -> tuple[Any, float, float]:
    """The result, the seconds on the clock, and the CPU seconds."""
    clock, cpu = time.perf_counter(), time.process_time()
    result = jax.block_until_ready(function(*args))
    return result, time.perf_counter() - clock, time.process_time() - cpu


def measure(size: str, layers: int, batch_size: int, count: int, scan: bool) -> dict[str, object]:
    keys = {"model.num_layers": layers, "train.batch_size": batch_size, "train.scan": scan}
    config = checked(pretrain.get_config(size), keys)
    phase = phases_of(config)[0]
    arch = Architecture.from_config(config.model)
    steps = Steps(build_objective(config, arch, placeholder_tokenizer()), config, local_mesh())
    jax.clear_caches()
    step, clock, cpu = timed(lambda: steps.lower_train(phase).compile())
    row = {"layers": layers, "scan": scan, "compile, s": f"{clock:.1f}", "CPU s": f"{cpu:.1f}"}
    if not count:
        return row
    shapes = steps.objective.batch_shapes(phase, batch_size)
    batch = {name: np.ones(x.shape, x.dtype) for name, x in shapes.items()}
    inputs = StepInput(batch, np.int32(0), np.int32(0), np.float32(1e-4))
    state, times = steps.initial_state(0), []
    for _ in range(1 + count):
        (state, _), *seconds = timed(step, state, inputs)
        times.append(seconds)
    clock, cpu = map(statistics.median, zip(*times[1:], strict=True))
    return row | {"step, s": f"{clock:.2f}", "step's CPU s": f"{cpu:.2f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="base")
    parser.add_argument("--layers", default="12")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=3, help="0 only compiles")
    args = parser.parse_args()
    keep_freed_memory()
    print_table(
        measure(args.size, int(layers), args.batch, args.steps, scan)
        for layers in args.layers.split(",")
        for scan in (False, True)
    )


if __name__ == "__main__":
    main()
