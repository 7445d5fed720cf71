"""Running the model over inputs of any number and length."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import tqdm
from jax.sharding import Mesh
from jaxtyping import Float, Int

from bert_jax.data import packing
from bert_jax.data.batches import GlobalBatch
from bert_jax.data.inputs import Input, fill_rows
from bert_jax.errors import InputError
from bert_jax.evaluation.row_plans import Plan, packed_rows, plan_rows, power_of_two
from bert_jax.model import Bert
from bert_jax.model.head import HEADS
from bert_jax.model.layer_losses import COLLECTION, layer_sums
from bert_jax.model.weights import Params
from bert_jax.parallel import sharding
from bert_jax.parallel.feed import to_devices
from bert_jax.parallel.mesh import local_mesh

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
    plans = plan_rows(lengths, module.arch.max_positions, platform)
    if mesh is None:
        mesh = local_mesh(None if len(plans[0].table) > 1 else 1)
        params = jax.device_put(
            {part: params[part] for part in module.param_specs()}, sharding.replicated(mesh)
        )
    program = _program(module, wanted, mesh)
    batches = (x for plan in plans for x in _run_batches(program, params, inputs, mesh, plan))
    for rows, computed in _one_ahead(batches):
        computed, ends = jax.device_get(computed), np.cumsum(lengths[rows], axis=1)
        for row, slot in zip(*np.nonzero(rows != packing.EMPTY), strict=True):
            index, end = int(rows[row, slot]), ends[row, slot]
            yield index, _result_at(computed, wanted, row, slot, slice(end - lengths[index], end))


def _run_batches(
    program: Any,
    params: Params,
    inputs: Sequence[Input],
    mesh: Mesh,
    plan: Plan,
) -> Iterator[tuple[Int[np.ndarray, "b e"], Any]]:
    """Yields each batch's rows of the table, and its results, which are still on the devices."""
    shards, platform = sharding.batch_shards(mesh), mesh.devices.flat[0].platform
    length, table = plan
    most_rows = shards * max(1, _TOKENS_PER_DEVICE.get(platform, 1024) // length)

    def run(first: int) -> tuple[Int[np.ndarray, "b e"], Any]:
        rows = table[first : first + most_rows]
        size = min(shards * power_of_two(-(-len(rows) // shards)), most_rows)
        if first >= _MANY_BATCHES * most_rows:
            size = most_rows
        whole = packing.with_empty_rows(rows, size)
        batch = GlobalBatch(size, lambda own: fill_rows(inputs, whole[own], length))
        with sharding.activation_rules(mesh):
            return rows, program(params, to_devices(batch, mesh))

    firsts = range(0, len(table), most_rows)
    # Parts of a small batch leave a CPU's cores idle, which a second batch can use.
    if platform == "cpu" and mesh.size == 1 and length <= _TOKENS_PER_DEVICE["cpu"]:
        yield run(0)  # It compiles the program for both threads.
        with ThreadPoolExecutor(2) as pool:
            started = (pool.submit(lambda x: jax.block_until_ready(run(x)), x) for x in firsts[1:])
            yield from (batch.result() for batch in _one_ahead(started))
    else:
        yield from map(run, firsts)


def _one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Yields the items one late, so that the devices work on a batch as the host unpacks one."""
    waiting = list(itertools.islice(items, 1))
    for item in items:
        yield waiting.pop()
        waiting.append(item)
    yield from waiting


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
    plan = packed_rows(lengths, module.arch.max_positions, mesh.devices.flat[0].platform)
    batches = _run_batches(program, params, inputs, mesh, plan)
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
