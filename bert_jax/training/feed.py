"""Getting batches to the devices. Each host builds only the rows that its own devices hold."""

import contextlib
import functools
from collections.abc import Iterator

import grain
import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int
from ml_collections import ConfigDict

from bert_jax.curriculum import Phase
from bert_jax.tasks.task import DeviceBatch, GlobalBatch, Task
from bert_jax.training import sharding
from bert_jax.training.step import StepInput


def to_devices(batch: GlobalBatch, mesh: Mesh) -> DeviceBatch:
    own, numbers = _host_rows(mesh, batch.size), np.arange(batch.size)

    def place(local: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(
            (batch.size, *local.shape[1:]),
            sharding.batch_sharding(mesh),
            lambda index: local[np.searchsorted(own, numbers[index[0]])],  # type: ignore[index]
        )

    return {name: place(local) for name, local in batch.take(own).items()}


@functools.cache
def _host_rows(mesh: Mesh, size: int) -> Int[np.ndarray, " b"]:
    """On a pod they need not be adjacent."""
    held = sharding.batch_sharding(mesh).addressable_devices_indices_map((size,)).values()
    return np.unique(np.concatenate([np.arange(size)[index] for index in held]))


@contextlib.contextmanager
def step_inputs(
    task: Task, config: ConfigDict, mesh: Mesh, phase: Phase, first_step: int
) -> Iterator[Iterator[StepInput]]:
    """The phase's inputs from `first_step` on, built and transferred ahead by threads."""
    whole = sharding.replicated(mesh)

    def scalar(value: np.generic) -> jax.Array:
        return jax.make_array_from_callback((), whole, lambda _: np.asarray(value))

    def build(step: int) -> StepInput:
        return StepInput(
            to_devices(task.train_batch(phase, step), mesh),
            seed=scalar(np.int32(config.seed)),
            step=scalar(np.int32(step)),
            learning_rate=scalar(np.float32(phase.schedule.learning_rate(step))),
        )

    threads = config.data.threads
    ahead = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    steps = grain.MapDataset.range(first_step, phase.stop)
    with contextlib.closing(iter(steps.map(build).to_iter_dataset(ahead))) as inputs:
        yield inputs
