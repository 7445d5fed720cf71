"""The training loop's own loader on Wikipedia, feeding eight simulated devices that do nothing."""

import argparse
import itertools
import pathlib
import tempfile
import time

import jax
import numpy as np

from benchmarks.cpu_races import prepare_command
from benchmarks.table import print_table
from benchmarks.timing import time_program
from bert_jax.config import checked
from bert_jax.config.curriculum import phases_of
from bert_jax.parallel.mesh import MeshShape
from bert_jax.tasks.pretraining import Pretraining
from bert_jax.training.step_inputs import step_inputs

DEVICES, TOKENS_EACH = 8, 8_192
STEPS, REPEATS, LATE_STEP = 100, 5, 900_000


def measure(folder: str, length: int, pack: bool) -> dict[str, object]:
    rows = DEVICES * TOKENS_EACH // length
    keys = {"curriculum.seq_lengths": length, "curriculum.fractions": 1}
    config = checked(keys | {"train.batch_size": rows, "data.pack": pack, "data.path": folder})
    task = Pretraining(config, Pretraining.choose_tokenizer(config, None))
    task.load_data()
    mesh, [phase] = MeshShape().build(jax.devices()), phases_of(config)

    def seconds(first_step: int, steps: int) -> tuple[float, float]:
        """On the clock, and of all cores together."""
        started, used = time.perf_counter(), time.process_time()
        with step_inputs(task, mesh, phase, first_step) as inputs:
            for step in itertools.islice(inputs, steps):
                jax.block_until_ready(step)
            return time.perf_counter() - started, time.process_time() - used

    clock, cores = np.median([seconds(0, STEPS) for _ in range(REPEATS)], axis=0) / STEPS
    firsts = np.median([[seconds(0, 1)[0], seconds(LATE_STEP, 1)[0]] for _ in range(21)], axis=0)
    masks = (task.train_batch(phase, step).take(np.arange(rows))["mask"] for step in range(STEPS))
    tokens = sum(map(np.count_nonzero, masks)) / STEPS
    return {
        "batch": f"{rows} of {length}{', packed' if pack else ''}",
        "real tokens": f"{tokens:,.0f} ({tokens / (rows * length):.1%})",
        "ms a batch": f"{clock * 1e3:.1f}",
        "core ms a batch": f"{cores * 1e3:.1f}",
        f"first batch at step 0 / {LATE_STEP:,}, ms": " / ".join(f"{s * 1e3:.0f}" for s in firsts),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, required=True, help="see docs/development.md")
    args = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", DEVICES)
    with tempfile.TemporaryDirectory() as folder:
        time_program(prepare_command(args.data, folder))
        print_table(measure(folder, *case) for case in ((128, False), (512, False), (512, True)))


if __name__ == "__main__":
    main()
