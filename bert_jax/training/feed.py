"""Getting batches to the devices. Each host builds only the rows that its own devices hold."""

import contextlib
from collections.abc import Iterator

import grain
import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int
from ml_collections import ConfigDict

from bert_jax.curriculum import Phase
from bert_jax.data.examples import Batch
from bert_jax.tasks.task import DeviceBatch, Task
from bert_jax.training import sharding
from bert_jax.training.step import StepInput


class HostRows:
    """This host's part of a global batch. On a pod its rows need not be adjacent."""

    def __init__(self, mesh: Mesh, batch_size: int) -> None:
        self._layout, self._batch_size = sharding.batch_sharding(mesh), batch_size
        self._all = np.arange(batch_size)
        held = self._layout.addressable_devices_indices_map((batch_size,)).values()
        self.rows: Int[np.ndarray, " b"] = np.unique(np.concatenate([self._all[i] for i in held]))

    def to_devices(self, batch: Batch) -> DeviceBatch:
        def place(local: np.ndarray) -> jax.Array:
            return jax.make_array_from_callback(
                (self._batch_size, *local.shape[1:]),
                self._layout,
                lambda index: local[np.searchsorted(self.rows, self._all[index[0]])],  # type: ignore[index]
            )

        return {name: place(local) for name, local in batch.items()}


@contextlib.contextmanager
def step_inputs(
    task: Task, config: ConfigDict, mesh: Mesh, phase: Phase, first_step: int
) -> Iterator[Iterator[StepInput]]:
    """The phase's inputs from `first_step` on, built and transferred ahead by threads."""
    host, whole = HostRows(mesh, phase.batch_size), sharding.replicated(mesh)

    def scalar(value: np.generic) -> jax.Array:
        return jax.make_array_from_callback((), whole, lambda _: np.asarray(value))

    def build(step: int) -> StepInput:
        return StepInput(
            host.to_devices(task.train_batch(phase, step, host.rows)),
            seed=scalar(np.int32(config.seed)),
            step=scalar(np.int32(step)),
            learning_rate=scalar(np.float32(phase.schedule.learning_rate(step))),
        )

    threads = config.data.threads
    ahead = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    steps = grain.MapDataset.range(first_step, phase.stop)
    with contextlib.closing(iter(steps.map(build).to_iter_dataset(ahead))) as inputs:
        yield inputs
