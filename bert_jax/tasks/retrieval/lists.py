"""Training on lists of inputs whose outputs are compared, such as a query and its passages.

The inputs of a batch are packed into rows one by one, so a list may span rows and devices. The
model's outputs are then gathered into [lists, inputs, outputs], and the task's loss sees them all.
"""

import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int

from bert_jax.data import packing
from bert_jax.data.batches import Batch, DeviceBatch
from bert_jax.data.inputs import fill_rows, slots_in_row
from bert_jax.model import Bert
from bert_jax.model.dropout import RowKeys
from bert_jax.model.weights import Params
from bert_jax.tasks.objectives.objective import Objective, Sums
from bert_jax.tasks.objectives.supervised_loss import SupervisedLoss
from bert_jax.tasks.supervised.base import Example
from bert_jax.tasks.supervised.packed_batches import PackedBatches, row_length_for


class ListBatches(PackedBatches):
    """An example is a list of any length. Its label is a dict of vectors, which get padded with 0.

    Each slot of a row has its input's place in the gathered outputs, in `places`. The labels and
    the weight of a list are in the slot of its first input.
    """

    def __init__(self, examples: Sequence[Example], *args: Any) -> None:
        super().__init__(examples, *args)
        self.width = max(len(example.inputs) for example in examples)
        self._sizes = {k: max(len(x.label[k]) for x in examples) for k in examples[0].label}
        # An entry of a table stands for an example, its place in the batch, and one of its inputs.
        self._entries = (len(examples), self.batch_size, self.width)
        self.row_length, self._slots = self._row_shape()

    def _row_shape(self) -> tuple[int, int]:
        length = row_length_for(max(len(x) for example in self.examples for x in example.inputs))
        return length, slots_in_row(length)

    def _table(self, step: int) -> Int[np.ndarray, "rows e"]:
        entries, lengths = self._inputs_of(step)
        table = packing.pack(lengths, self.row_length, self._slots)
        return np.where(table == packing.EMPTY, packing.EMPTY, entries[table])

    def _inputs_of(self, step: int) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
        """Returns the entry and the length of each of the step's inputs."""
        *places, lengths = np.transpose(
            [
                (index, place, number, len(sequence))
                for place, index in enumerate(self.indices(step))
                for number, sequence in enumerate(self.examples[index].inputs)
            ]
        )
        return np.array(np.ravel_multi_index(places, self._entries)), lengths

    def rows(self, table: Int[np.ndarray, "b e"]) -> Batch:
        rows, slots = np.nonzero(is_filled := table != packing.EMPTY)
        indices, places, numbers = np.unravel_index(table[is_filled], self._entries)
        inputs = [self.examples[i].inputs[n] for i, n in zip(indices, numbers, strict=True)]
        order = np.where(is_filled, is_filled.cumsum().reshape(table.shape) - 1, packing.EMPTY)
        batch = fill_rows(inputs or self.examples[0].inputs, order, self.row_length)
        batch["places"] = np.full(table.shape, self.batch_size * self.width, np.int32)  # nowhere
        batch["places"][is_filled] = places * self.width + numbers
        batch["weights"] = np.zeros(table.shape, np.int32)
        batch["weights"][is_filled] = is_first = numbers == 0
        for name, size in self._sizes.items():
            batch[name] = np.zeros((*table.shape, size), self.examples[0].label[name].dtype)
            for row, slot, index in np.transpose([rows, slots, indices])[is_first]:
                label = self.examples[index].label[name]
                batch[name][row, slot, : len(label)] = label
        return batch

    def gathered(
        self, logits: Float[Array, "b e outputs"], batch: DeviceBatch
    ) -> tuple[Float[Array, "lists inputs outputs"], DeviceBatch]:
        """Returns the outputs by list, and each list's weight and labels. Padding is 0."""

        def by_list(x: Array) -> Array:
            zeros = jnp.zeros((self.batch_size * self.width, *x.shape[2:]), x.dtype)
            placed = zeros.at[batch["places"]].add(x, mode="drop")
            return placed.reshape(self.batch_size, self.width, *x.shape[2:])

        labels = {name: by_list(batch[name])[:, 0] for name in ("weights", *self._sizes)}
        return by_list(logits), labels | {"is_present": by_list(jnp.ones_like(batch["places"])) > 0}


class WholeListBatches(ListBatches):
    """Keeps a list in one row, as before behavior_version 3, since dropout depends on the rows."""

    def _row_shape(self) -> tuple[int, int]:
        return self.row_length, self._slots * self.width

    def _table(self, step: int) -> Int[np.ndarray, "rows e"]:
        entries = self._inputs_of(step)[0].reshape(-1, self.width)
        most = self._slots // self.width
        table = packing.pack(self.lengths[self.indices(step)], self.row_length, most)[..., None]
        return np.where(table == packing.EMPTY, table, entries[table[..., 0]]).reshape(
            len(table), -1
        )


class ListLoss(SupervisedLoss):
    """The task's loss on a whole batch of lists, however many micro-batches the model runs in.

    The micro-batches first run without keeping their activations. Once the loss has given the
    gradient of their outputs, each runs again with the same dropout (Gao et al., 2021).
    """

    batches: ListBatches = None  # type: ignore[assignment]
    micro_batches: int = 1

    def __call__(self, bert: Bert, batch: DeviceBatch, dropout_keys: RowKeys | None) -> Any:
        return self.encode(bert, batch, dropout_keys).logits[self.task.head]

    @nn.nowrap
    def with_accumulation(self, count: int) -> tuple[Self, int]:
        return self.clone(micro_batches=count), 1

    @nn.nowrap
    def run(
        self,
        params: Params,
        batch: DeviceBatch,
        dropout_keys: RowKeys | None,
        state: dict[str, Any] | None,
        step: Int[Array, ""] | int,
        **options: Any,
    ) -> tuple[Sums, dict[str, Array]]:
        def forward(part: tuple[DeviceBatch, RowKeys | None]) -> tuple[Any, dict[str, Array]]:
            return Objective.run(self, params, *part, state, step, **options)

        if (count := self.micro_batches) == 1:
            logits, of_layers = forward((batch, dropout_keys))
        else:
            # Micro-batch i has every count-th row from the i-th, so no row leaves its device.
            split = jax.tree.map(
                lambda x: x.reshape(-1, count, *x.shape[1:]), (batch, dropout_keys)
            )
            split = jax.tree.map(lambda x: x.swapaxes(0, 1), split)
            logits, of_layers = jax.lax.map(jax.checkpoint(forward, prevent_cse=False), split)
            logits = logits.swapaxes(0, 1).reshape(-1, *logits.shape[2:])
            of_layers = jax.tree.map(functools.partial(jnp.sum, axis=0), of_layers)
        return self.sums_of(*self.batches.gathered(logits, batch)), of_layers
