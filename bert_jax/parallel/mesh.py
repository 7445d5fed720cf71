"""The (data, fsdp, tensor) mesh of devices."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh

from bert_jax.config.curriculum import Phase
from bert_jax.config.kinds import COUNT
from bert_jax.config.schema import Scope, key, settings
from bert_jax.errors import InputError

MESH_AXES = ("data", "fsdp", "tensor")


@settings("mesh", Scope.RESUMABLE)
class MeshShape:
    """The sizes of the fsdp and tensor axes. The data axis takes the remaining devices."""

    fsdp: int | None = key(
        None,
        COUNT,
        "Devices that split the weights and the batch. None: 8 where that is faster, else 1.",
    )
    tensor: int = key(1, COUNT, "Devices that split the heads and the MLP.")

    def build(
        self, devices: Sequence[Any], hidden_size: int = 8, phases: Sequence[Phase] = ()
    ) -> Mesh:
        """Returns a mesh that follows the topology. Only the data axis crosses TPU slices."""
        slices = len({getattr(d, "slice_index", 0) for d in devices if d.platform == "tpu"}) or 1
        per_slice = len(devices) // slices
        # On a large slice, repeating the optimizer's update on every chip costs more than gathering
        # the weights, unless each micro-batch gathers them. docs/performance.md has the estimates.
        is_large = devices[0].platform == "tpu" and per_slice >= 16
        fsdp_pays = is_large and self.tensor == 1 and all(p.accumulation == 1 for p in phases)
        fsdp = self.fsdp or (math.gcd(8, per_slice, hidden_size) if fsdp_pays else 1)
        if per_slice % (fsdp * self.tensor):
            raise InputError(
                f"mesh.fsdp ({fsdp}) times mesh.tensor ({self.tensor}) must divide "
                f"the {per_slice} device(s){' of one slice' if slices > 1 else ''}."
            )
        shape = (per_slice // (fsdp * self.tensor), fsdp, self.tensor)
        if slices > 1:
            grid = mesh_utils.create_hybrid_device_mesh(
                shape, (slices, 1, 1), devices, allow_split_physical_axes=True
            )
        else:
            grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
        return _mesh_of(grid)


def local_mesh(most: int | None = 1) -> Mesh:
    """Returns a data-parallel mesh of up to `most` of this process's devices. None takes all."""
    return _mesh_of(np.array(local_devices()[:most]).reshape(-1, 1, 1))


def local_devices() -> list[Any]:
    return jax.local_devices()


def _mesh_of(grid: np.ndarray) -> Mesh:
    return Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * len(MESH_AXES))
