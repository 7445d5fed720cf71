"""Getting a batch to the devices. Each host builds only the rows that its devices hold."""

import functools

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int

from bert_jax.data.batches import DeviceBatch, GlobalBatch
from bert_jax.parallel import sharding


def to_devices(batch: GlobalBatch, mesh: Mesh) -> DeviceBatch:
    host_rows, all_rows = _host_rows(mesh, batch.size), np.arange(batch.size)

    def place(local: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(
            (batch.size, *local.shape[1:]),
            sharding.batch_sharding(mesh),
            lambda index: local[np.searchsorted(host_rows, all_rows[index[0]])],  # type: ignore[index]
        )

    return {name: place(local) for name, local in batch.take(host_rows).items()}


def replicated_scalar(value: np.generic, mesh: Mesh) -> jax.Array:
    """Every host must pass the same value."""
    return jax.make_array_from_callback((), sharding.replicated(mesh), lambda _: np.asarray(value))


@functools.cache
def _host_rows(mesh: Mesh, size: int) -> Int[np.ndarray, " b"]:
    """Returns the rows of a batch that this host's devices hold. They need not be adjacent."""
    held = sharding.batch_sharding(mesh).addressable_devices_indices_map((size,)).values()
    return np.unique(np.concatenate([np.arange(size)[index] for index in held]))
