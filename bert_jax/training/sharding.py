"""The (data, fsdp, tensor) mesh, and how every array lies on it."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import linen as nn
from flax import traverse_util
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from bert_jax.curriculum import Phase, key_of
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.model.bert import Params

MESH_AXES = ("data", "fsdp", "tensor")

# The one table from logical to mesh axes, for activations, weights and optimizer state.
RULES: dict[str, tuple[str, ...]] = {
    "batch": ("data", "fsdp"),
    "heads": ("tensor",),
    "feed_forward": ("tensor",),
    "vocab": ("tensor",),
    "hidden": ("fsdp",),
}

# The logical axes of the large weights, by the end of their path. The others are replicated.
WEIGHT_AXES: dict[tuple[str, str], tuple[str | None, ...]] = {
    ("embeddings", "tokens"): ("vocab", "hidden"),
    ("embeddings", "positions"): (None, "hidden"),
    ("query", "kernel"): ("hidden", "heads", None),
    ("key", "kernel"): ("hidden", "heads", None),
    ("value", "kernel"): ("hidden", "heads", None),
    ("output", "kernel"): ("heads", None, "hidden"),
    ("expand", "kernel"): ("hidden", "feed_forward"),
    ("contract", "kernel"): ("feed_forward", "hidden"),
    ("dense", "kernel"): ("hidden", None),
}


def build_mesh(config: ConfigDict, devices: Sequence[Any]) -> Mesh:
    """Follows a slice's topology. Only the data axis crosses from one slice to another."""
    slices = len({getattr(d, "slice_index", 0) for d in devices if d.platform == "tpu"}) or 1
    per_slice = len(devices) // slices
    fsdp = config.mesh.fsdp or _default_fsdp(config, devices[0].platform, per_slice)
    tensor = config.mesh.tensor
    if per_slice % (fsdp * tensor):
        raise InputError(
            f"mesh.fsdp ({fsdp}) times mesh.tensor ({tensor}) must divide "
            f"the {per_slice} device(s){' of one slice' if slices > 1 else ''}."
        )
    shape = (per_slice // (fsdp * tensor), fsdp, tensor)
    if slices > 1:
        grid = mesh_utils.create_hybrid_device_mesh(
            shape, (slices, 1, 1), devices, allow_split_physical_axes=True
        )
    else:
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    return Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * len(MESH_AXES))


def _default_fsdp(config: ConfigDict, platform: str, per_slice: int) -> int:
    """On a large slice, every chip repeating the optimizer's update costs more than gathering the
    weights does, unless each micro-batch gathers them. docs/performance.md has the estimates."""
    micro_batches = {config.train.accumulation, *(config.curriculum.accumulations or ())}
    if platform != "tpu" or per_slice < 16 or config.mesh.tensor > 1 or micro_batches - {1, None}:
        return 1
    return math.gcd(8, per_slice, config.model.hidden_size or 8)


def local_mesh() -> Mesh:
    """This process's first device alone."""
    grid = np.array(jax.local_devices()[:1]).reshape(1, 1, 1)
    return Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * len(MESH_AXES))


def check_model_splits(mesh: Mesh, arch: Architecture) -> None:
    for axis, name in (
        ("tensor", "num_heads"),
        ("tensor", "intermediate_size"),
        ("fsdp", "hidden_size"),
    ):
        if (size := getattr(arch, name)) % mesh.shape[axis]:
            raise InputError(f"mesh.{axis} ({mesh.shape[axis]}) must divide model.{name} ({size}).")


def check_batches_split(config: ConfigDict, mesh: Mesh, phases: list[Phase]) -> None:
    for phase in phases:
        unit = batch_shards(mesh) * phase.accumulation
        if phase.batch_size % unit:
            below = phase.batch_size // unit * unit
            raise InputError(
                f"{key_of(config, 'batch_size', phase)} is {phase.batch_size}, which does not "
                f"split over {batch_shards(mesh)} device(s) and {phase.accumulation} "
                f"micro-batch(es). {below or 2 * unit} or {below + unit} would do."
            )


def batch_shards(mesh: Mesh) -> int:
    return math.prod(mesh.shape[axis] for axis in RULES["batch"])


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(RULES["batch"]))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def weight_shardings(shapes: Params, mesh: Mesh) -> Params:
    def split(logical: str | None, size: int) -> tuple[str, ...] | None:
        axes = RULES[logical] if logical else ()
        # A stored array splits evenly or not at all, and 30,522 tokens do not split in four.
        return axes if axes and size % math.prod(mesh.shape[axis] for axis in axes) == 0 else None

    def sharding(path: tuple[Any, ...], weight: jax.ShapeDtypeStruct) -> NamedSharding:
        logical = WEIGHT_AXES.get((path[-2], path[-1]), ())
        return NamedSharding(mesh, PartitionSpec(*map(split, logical, weight.shape)))

    return dict(traverse_util.path_aware_map(sharding, shapes))


def place_weights(params: Params, mesh: Mesh) -> Params:
    """Every host has all of `params` in memory, and hands its devices their shares."""

    def place(weight: np.ndarray, layout: NamedSharding) -> jax.Array:
        return jax.make_array_from_callback(weight.shape, layout, weight.__getitem__)

    return jax.tree.map(place, params, weight_shardings(params, mesh))


@contextlib.contextmanager
def activation_rules(mesh: Mesh) -> Iterator[None]:
    """While tracing under this, the model's logical constraints refer to `mesh`."""
    with (
        jax.sharding.use_abstract_mesh(mesh.abstract_mesh),
        nn.logical_axis_rules(tuple(RULES.items())),
    ):
        yield
