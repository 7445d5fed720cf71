"""How the batch, the weights and the optimizer's state are split over the mesh."""

import contextlib
import logging
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from flax import linen as nn
from flax import traverse_util
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.model.weights import Params, ParamSpecs, Weight

log = logging.getLogger(__name__)

# The one table from logical to mesh axes, for activations, weights and optimizer state.
RULES: dict[str, tuple[str, ...]] = {
    "batch": ("data", "fsdp"),
    "heads": ("tensor",),
    "mlp": ("tensor",),
    "vocab": ("tensor",),
    "experts": ("tensor",),
    "hidden": ("fsdp",),
}


def check_model_splits(mesh: Mesh, arch: Architecture) -> None:
    """Raises InputError unless the mesh's axes divide the sizes that they split."""
    for axis, name in (
        ("tensor", "num_heads"),
        ("tensor", "intermediate_size"),
        ("fsdp", "hidden_size"),
    ):
        if (size := getattr(arch, name)) % mesh.shape[axis]:
            raise InputError(f"mesh.{axis} ({mesh.shape[axis]}) must divide model.{name} ({size}).")


def batch_shards(mesh: Mesh) -> int:
    """The number of pieces that a batch's rows are split into."""
    return _shards(mesh, "batch")


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(RULES["batch"]))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def weight_shardings(specs: ParamSpecs, mesh: Mesh) -> Params:
    """The sharding of each weight, from its logical axes."""

    def sharding(path: tuple[Any, ...], weight: Weight) -> NamedSharding:
        _check_axes(name := "/".join(path), weight)
        spec: list[tuple[str, ...] | None] = []
        for axis, size in zip(weight.axes, weight.shape, strict=True):
            # A stored array splits evenly or not at all, and 30,522 tokens do not split in four.
            if axis and size % (shards := _shards(mesh, axis)):
                log.info("%s is whole along %s: %d does not split in %d.", name, axis, size, shards)
                axis = None
            spec.append(RULES[axis] if axis else None)
        return NamedSharding(mesh, PartitionSpec(*spec))

    return dict(traverse_util.path_aware_map(sharding, specs))


def shardings_like(tree: Any, placed_params: Params, mesh: Mesh) -> Any:
    """Shardings for `tree`. An array with a weight's name and shape gets that weight's."""
    by_path = dict(jax.tree.flatten_with_path(placed_params)[0])

    def sharding(path: tuple[Any, ...], leaf: Any) -> NamedSharding:
        named = (by_path.get(path[start:]) for start in range(len(path)))
        alike = (w.sharding for w in named if w is not None and w.shape == leaf.shape)
        return next(alike, replicated(mesh))

    return jax.tree.map_with_path(sharding, tree)


def place(arrays: Params, shardings: Params) -> Params:
    """Puts arrays onto the mesh. Every host must have all of them in memory."""

    def place_one(array: Any, layout: NamedSharding) -> jax.Array:
        return jax.make_array_from_callback(array.shape, layout, np.asarray(array).__getitem__)

    return jax.tree.map(place_one, arrays, shardings)


@contextlib.contextmanager
def activation_rules(mesh: Mesh) -> Iterator[None]:
    """A context for tracing, in which the model's logical axes refer to `mesh`."""
    with (
        jax.sharding.use_abstract_mesh(mesh.abstract_mesh),
        nn.logical_axis_rules(tuple(RULES.items())),
    ):
        yield


def _shards(mesh: Mesh, logical_axis: str) -> int:
    return math.prod(mesh.shape[axis] for axis in RULES[logical_axis])


def _check_axes(name: str, weight: Weight) -> None:
    named = list(filter(None, weight.axes))
    if unknown := [axis for axis in named if axis not in RULES]:
        raise InputError(
            f"The weight {name} has the axis {unknown[0]!r}. There are {', '.join(RULES)}, "
            "and None for an axis that is never split."
        )
    mesh_axes = [mesh_axis for axis in named for mesh_axis in RULES[axis]]
    if len(set(mesh_axes)) < len(mesh_axes):
        raise InputError(
            f"The weight {name} has the axes {weight.axes}, two of which the same devices would "
            "split. Make one of them None."
        )
