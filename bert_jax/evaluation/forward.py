"""Running the model over inputs of any number and length, with little padding and few shapes.

Inputs are sorted by length and packed into rows. The rows' length and the number of rows on each
device are powers of two, so only a handful of shapes ever compile.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import tqdm
from jax.sharding import Mesh
from jaxtyping import Float, Int

from bert_jax.data import packing
from bert_jax.data.batches import GlobalBatch
from bert_jax.data.inputs import Input, fill_rows, slots_in_row
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.model.head import HEADS
from bert_jax.model.layer_losses import COLLECTION, layer_sums
from bert_jax.model.weights import Params
from bert_jax.parallel import sharding
from bert_jax.parallel.feed import to_devices
from bert_jax.parallel.mesh import local_mesh

_SHORTEST_ROW = 32
_USUAL_ROWS = {"cpu": (64, 128)}  # Elsewhere 128, below which a matrix unit would idle.
_ATTENTION_COST = 1 / 1024  # on a CPU, of each position in the row, relative to the rest
_MANY_BATCHES = 4  # After this many, padding the last batch costs less than compiling its shape.
_TOKENS_PER_DEVICE = {"cpu": 1024, "gpu": 16_384, "tpu": 16_384}


class Wanted(NamedTuple):
    """The outputs to fetch from the devices."""

    layers: tuple[int, ...] = ()
    attentions: bool = False
    pooled: bool = False
    head: str | None = None


class Result(NamedTuple):
    """The wanted outputs for one input, without padding."""

    layers: dict[int, Float[np.ndarray, "s h"]]
    attentions: Float[np.ndarray, "layers n s t"] | None
    pooled: Float[np.ndarray, " h"] | None
    logits: Float[np.ndarray, "*s outputs"] | None


def run_model(
    module: Bert, params: Params, inputs: Sequence[Input], wanted: Wanted, mesh: Mesh | None = None
) -> Iterator[tuple[int, Result]]:
    """Yields each input's index and result, in no particular order.

    With a `mesh`, which the params are on, every host must make the same call, and gets every
    result. Without, it takes this process's devices.
    """
    if not inputs:
        return
    lengths = np.array([*map(len, inputs)])
    platform = (mesh or local_mesh()).devices.flat[0].platform
    length, table = _rows_for(lengths, module.arch.max_positions, _USUAL_ROWS.get(platform, (128,)))
    if mesh is None:
        mesh = local_mesh(None if len(table) > 1 else 1)
        params = jax.device_put(
            {part: params[part] for part in module.param_specs()}, sharding.replicated(mesh)
        )
    batches = _run_batches(_program(module, wanted, mesh), params, inputs, mesh, table, length)
    for rows, computed in _one_ahead(batches):
        computed, ends = jax.device_get(computed), np.cumsum(lengths[rows], axis=1)
        for row, slot in zip(*np.nonzero(rows != packing.EMPTY), strict=True):
            index, end = int(rows[row, slot]), ends[row, slot]
            yield index, _result_at(computed, wanted, row, slot, slice(end - lengths[index], end))


def _rows_for(
    lengths: Int[np.ndarray, " n"], most: int, usual: Sequence[int]
) -> tuple[int, Int[np.ndarray, "rows e"]]:
    """Returns the cheapest row length, and each row's inputs. Longer rows pack more tightly."""
    needed = (max(lengths.max(), min(lengths.sum(), length), _SHORTEST_ROW) for length in usual)
    tables = {
        length: packing.pack(lengths, length, slots_in_row(length))
        for length in {min(_power_of_two(length), most) for length in needed}
    }
    return min(tables.items(), key=lambda x: len(x[1]) * x[0] * (1 + _ATTENTION_COST * x[0]))


def _run_batches(
    program: Any,
    params: Params,
    inputs: Sequence[Input],
    mesh: Mesh,
    table: Int[np.ndarray, "rows e"],
    length: int,
) -> Iterator[tuple[Int[np.ndarray, "b e"], Any]]:
    """Yields each batch's rows of the table, and its results, which are still on the devices."""
    shards, platform = sharding.batch_shards(mesh), mesh.devices.flat[0].platform
    most_rows = shards * max(1, _TOKENS_PER_DEVICE.get(platform, 1024) // length)
    for first in range(0, len(table), most_rows):
        rows = table[first : first + most_rows]
        size = shards * _power_of_two(-(-len(rows) // shards))
        if first >= _MANY_BATCHES * most_rows:
            size = most_rows
        whole = packing.with_empty_rows(rows, size)
        batch = GlobalBatch(size, lambda own, whole=whole: fill_rows(inputs, whole[own], length))  # type: ignore[misc]
        with sharding.activation_rules(mesh):
            computed = program(params, to_devices(batch, mesh))
        yield rows, computed


def _one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Yields the items one late, so that the devices work on a batch as the host unpacks one."""
    previous = next(items)
    for item in items:
        yield previous
        previous = item
    yield previous


def head_logits(
    module: Bert, params: Params, inputs: Sequence[Input], head: str, mesh: Mesh | None = None
) -> list[Float[np.ndarray, "*s outputs"]]:
    """Returns the head's logits for each input, in input order."""
    results = run_model(module.clone(heads_only=True), params, inputs, Wanted(head=head), mesh)
    logits: list[Any] = [None] * len(inputs)
    for index, result in tqdm.tqdm(results, total=len(inputs), leave=False, disable=None, delay=5):
        logits[index] = np.array(result.logits)  # A view would keep its batch's empty slots.
    return logits


def layer_means(
    module: Bert, params: Params, inputs: Sequence[Input], mesh: Mesh
) -> dict[str, float]:
    """Returns the means over tokens of the layers' own losses and metrics, if they add any."""
    if (program := _layer_sums_program(module, mesh)) is None:
        return {}
    lengths = np.array([*map(len, inputs)])
    length, table = _rows_for(lengths, module.arch.max_positions, (128,))
    batches = _run_batches(program, params, inputs, mesh, table, length)
    sums = jax.device_get([computed for _, computed in batches])
    return {name: sum(float(x[name]) for x in sums) / int(lengths.sum()) for name in sums[0]}


@functools.lru_cache(maxsize=32)
def _layer_sums_program(module: Bert, mesh: Mesh) -> Any:
    def sums(params: Params, batch: dict[str, Any]) -> dict[str, Any]:
        return layer_sums(module.apply({"params": params}, **batch, mutable=COLLECTION)[1])

    adds_any = jax.eval_shape(sums, module.param_shapes(), {"token_ids": np.zeros((1, 1), int)})
    return jax.jit(sums, out_shardings=sharding.replicated(mesh)) if adds_any else None


@functools.lru_cache(maxsize=32)
def _program(module: Bert, wanted: Wanted, mesh: Mesh) -> Any:
    def forward(params: Params, batch: dict[str, Any]) -> Result:
        out: Any = module.apply({"params": params}, **batch)
        if wanted.attentions and any(layer is None for layer in out.attentions):
            raise InputError("This model's attention does not return its probabilities.")
        return Result(
            {layer: out.layers[layer] for layer in wanted.layers},
            out.attentions if wanted.attentions else None,
            out.pooled if wanted.pooled else None,
            out.logits[wanted.head] if wanted.head else None,
        )

    layout = sharding.replicated if mesh.is_multi_process else sharding.batch_sharding
    return jax.jit(forward, out_shardings=layout(mesh))


def _result_at(computed: Result, wanted: Wanted, row: int, slot: int, span: slice) -> Result:
    layers, attentions, pooled, logits = computed
    place = slot if wanted.head and HEADS[wanted.head].per_example else span
    return Result(
        {layer: vectors[row, span] for layer, vectors in layers.items()},
        None if attentions is None else np.stack([a[row, :, span, span] for a in attentions]),
        None if pooled is None else pooled[row, slot],
        None if logits is None else logits[row, place],
    )


def _power_of_two(at_least: int) -> int:
    return 1 << (int(at_least) - 1).bit_length()
