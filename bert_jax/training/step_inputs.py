"""Each step's inputs, built and transferred ahead by threads."""

import contextlib
from collections.abc import Iterator

import grain
import jax
import numpy as np
from jax.sharding import Mesh

from bert_jax.config.curriculum import Phase
from bert_jax.parallel import sharding
from bert_jax.parallel.feed import to_devices
from bert_jax.tasks.task import Task
from bert_jax.training.step import StepInput


@contextlib.contextmanager
def step_inputs(
    task: Task, mesh: Mesh, phase: Phase, first_step: int, threads: int
) -> Iterator[Iterator[StepInput]]:
    """The phase's inputs from `first_step` on."""
    whole, seed = sharding.replicated(mesh), np.int32(task.config.seed)

    def scalar(value: np.generic) -> jax.Array:
        return jax.make_array_from_callback((), whole, lambda _: np.asarray(value))

    def build(step: int) -> StepInput:
        return StepInput(
            to_devices(task.train_batch(phase, step), mesh),
            seed=scalar(seed),
            step=scalar(np.int32(step)),
            learning_rate=scalar(np.float32(phase.schedule.learning_rate(step))),
        )

    ahead = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    steps = grain.MapDataset.range(first_step, phase.stop)
    with contextlib.closing(iter(steps.map(build).to_iter_dataset(ahead))) as inputs:
        yield inputs
