"""Running the model over inputs of any number and length, with little padding and few shapes.

Inputs are sorted by length and packed into rows. The rows' length and the number of rows in a
batch are powers of two, so only a handful of shapes ever compile.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from bert_jax.data import packing
from bert_jax.inference.inputs import Input
from bert_jax.model import Bert
from bert_jax.model.bert import Params

_SHORTEST_ROW = 32
_USUAL_ROW = 128
_TOKENS_PER_SLOT = 8  # A row has a slot for an input at every so many tokens.
_BATCH_TOKENS = {"cpu": 1024, "gpu": 16_384, "tpu": 16_384}


class Result(NamedTuple):
    """For one input, without padding."""

    layers: dict[int, Float[np.ndarray, "s h"]]
    attentions: Float[np.ndarray, "layers n s t"] | None
    pooled: Float[np.ndarray, " h"] | None
    nsp_logits: Float[np.ndarray, "2"] | None


def run_model(
    module: Bert,
    params: Params,
    inputs: Sequence[Input],
    layers: Sequence[int] = (),
    attentions: bool = False,
) -> Iterator[tuple[int, Result]]:
    """Yields each input's index and result, in no particular order."""
    if not inputs:
        return
    lengths = np.array([len(given.ids) for given in inputs])
    wanted = max(lengths.max(), min(lengths.sum(), _USUAL_ROW), _SHORTEST_ROW)
    length = min(_power_of_two(wanted), module.arch.max_positions)
    table = packing.pack(lengths, length, max(1, length // _TOKENS_PER_SLOT))
    most_rows = max(1, _BATCH_TOKENS.get(jax.default_backend(), 1024) // length)
    for first in range(0, len(table), most_rows):
        rows = table[first : first + most_rows]
        batch = _batch(inputs, rows, length)
        computed = jax.device_get(_forward(module, tuple(layers), attentions, params, batch))
        for row, slot in zip(*np.nonzero(rows != packing.EMPTY), strict=True):
            index, start = int(rows[row, slot]), batch["cls_positions"][row, slot]
            yield index, _result_at(computed, row, slot, slice(start, start + lengths[index]))


def _batch(
    inputs: Sequence[Input], rows: Int[np.ndarray, "b e"], length: int
) -> dict[str, Int[np.ndarray, "b ..."]]:
    size = _power_of_two(len(rows))
    names = ("token_ids", "segment_ids", "mask", "position_ids")
    batch = {name: np.zeros((size, length), np.int32) for name in names}
    batch["cls_positions"] = np.zeros((size, rows.shape[1]), np.int32)
    for row, indices in enumerate(rows):
        start = 0
        for slot, index in enumerate(indices[indices != packing.EMPTY]):
            given = inputs[index]
            values: tuple[Any, ...] = (given.ids, given.segments, slot + 1, range(len(given.ids)))
            for name, value in zip(names, values, strict=True):
                batch[name][row, start : start + len(given.ids)] = value
            batch["cls_positions"][row, slot] = start
            start += len(given.ids)
    return batch


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _forward(
    module: Bert, layers: tuple[int, ...], attentions: bool, params: Params, batch: dict[str, Any]
) -> tuple[Any, ...]:
    out: Any = module.apply({"params": params}, **batch)
    chosen = {layer: out.layers[layer] for layer in layers}
    return chosen, out.attentions if attentions else None, out.pooled, out.logits.get("nsp")


def _result_at(computed: tuple[Any, ...], row: int, slot: int, span: slice) -> Result:
    layers, attentions, pooled, nsp_logits = computed
    return Result(
        {layer: vectors[row, span] for layer, vectors in layers.items()},
        None if attentions is None else np.stack([a[row, :, span, span] for a in attentions]),
        None if pooled is None else pooled[row, slot],
        None if nsp_logits is None else nsp_logits[row, slot],
    )


def _power_of_two(at_least: int) -> int:
    return 1 << (int(at_least) - 1).bit_length()
