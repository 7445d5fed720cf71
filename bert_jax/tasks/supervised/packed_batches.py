"""Fine-tuning batches, with several examples to a row so that little of them is padding.

A step's examples are a function of (seed, step). They are packed into rows, and empty rows then
fill the batch up to one of a few sizes. Only those empty rows depend on the mesh.
"""

import collections
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from bert_jax.data import packing
from bert_jax.data.batches import Batch, GlobalBatch
from bert_jax.data.inputs import fill_rows, round_up, slots_in_row
from bert_jax.data.randomness import Keys
from bert_jax.tasks.supervised.base import Example

_ROW_MULTIPLE = 32
_SAMPLED_STEPS = 512
_SIZE_QUANTILES = (0.5, 0.9, 1.0)
# A smaller size is worth compiling if it saves this fraction of a step's rows, and could save
# the run this many positions.
_LEAST_SAVING, _LEAST_POSITIONS = 0.05, 30_000


class PackedBatches:
    def __init__(
        self, examples: Sequence[Example], batch_size: int, steps: int, seed: int, multiple: int
    ) -> None:
        """A batch's rows are a multiple of `multiple`, as the mesh and the accumulation need."""
        self.examples, self.batch_size, self._steps = list(examples), batch_size, steps
        self._keys, self._multiple = Keys.from_seed(seed).fold("order"), multiple
        # Unless a subclass splits them, an example's inputs stay in one row and so on one device.
        self.lengths = np.array([sum(map(len, example.inputs)) for example in examples])
        self._inputs_each = len(examples[0].inputs)
        self.row_length = row_length_for(int(self.lengths.max()))
        self._slots = max(1, slots_in_row(self.row_length) // self._inputs_each)
        groups = np.array([example.group for example in examples])
        self._groups = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        # An epoch's batches, each as its group and its first place in that group's order.
        self._starts = [
            (group, first)
            for group, members in enumerate(self._groups)
            for first in range(0, len(members), batch_size)
        ]

    @functools.cached_property
    def sizes(self) -> list[int]:
        """The numbers of rows that batches are padded to, chosen from a sample of the steps."""
        steps = np.unique(np.linspace(0, self._steps - 1, _SAMPLED_STEPS).astype(int))
        needed = [len(self._table(step)) for step in steps]
        fewest = _LEAST_POSITIONS / (self._steps * self.row_length)
        sizes: list[int] = []
        for rows in np.quantile(needed, _SIZE_QUANTILES, method="higher")[::-1]:
            size = round_up(int(rows), self._multiple)
            if not sizes or sizes[0] - size >= max(_LEAST_SAVING * sizes[0], fewest):
                sizes.insert(0, size)
        return sizes

    def indices(self, step: int) -> Int[np.ndarray, " examples"]:
        """Returns the step's examples. An epoch shows each once, so a last batch may be short."""
        epoch, number = divmod(step, len(self._starts))
        keys = self._keys.fold(epoch)
        if len(self._groups) > 1:
            [number] = keys.fold("groups").permute(np.array([number]), len(self._starts))
        group, first = self._starts[number]
        count = len(members := self._groups[group])
        return members[keys.permute(np.arange(first, min(count, first + self.batch_size)), count)]

    def batch(self, step: int) -> GlobalBatch:
        table = self._table(step)
        # The sample may have missed a rare, larger batch. One more size does for nearly all such.
        rare = round_up(len(table), round_up(self.sizes[-1] * 5 // 4 + 1, self._multiple))
        # The first step uses the largest size, so that device memory is not fragmented later.
        sizes = self.sizes if step else self.sizes[-1:]
        size = next((size for size in sizes if size >= len(table)), rare)
        table = packing.with_empty_rows(table, size)
        return GlobalBatch(size, lambda rows: self.rows(table[rows]))

    def example_row(self) -> Batch:
        return self.rows(np.full((1, self._slots), packing.EMPTY))

    def _table(self, step: int) -> Int[np.ndarray, "rows e"]:
        indices = self.indices(step)
        table = packing.pack(self.lengths[indices], self.row_length, self._slots)
        return np.where(table == packing.EMPTY, packing.EMPTY, indices[table])

    def rows(self, table: Int[np.ndarray, "b e"]) -> Batch:
        rows, slots = np.nonzero(table != packing.EMPTY)
        chosen = [self.examples[index] for index in table[rows, slots]]
        inputs = [x for example in chosen or self.examples[:1] for x in example.inputs]
        numbers = np.full((*table.shape, self._inputs_each), packing.EMPTY)
        each = self._inputs_each
        numbers[rows, slots] = np.arange(len(chosen) * each).reshape(-1, each)
        batch = fill_rows(inputs, numbers.reshape(len(table), -1), self.row_length)
        batch["weights"] = (table != packing.EMPTY).astype(np.int32)
        batch["labels"] = np.zeros((*table.shape, *np.shape(self.examples[0].label)), np.float32)
        batch["targets"] = np.zeros_like(batch["mask"])
        for row, slot, example in zip(rows, slots, chosen, strict=True):
            batch["labels"][row, slot] = example.label
            if example.targets is not None:
                start = batch["cls_positions"][row, slot * self._inputs_each]
                batch["targets"][row, start : start + len(example.targets)] = example.targets
        return batch


def row_length_for(tokens: int) -> int:
    return round_up(tokens, _ROW_MULTIPLE)


def steps_per_epoch(examples: Sequence[Example], batch_size: int) -> int:
    sizes = collections.Counter(example.group for example in examples).values()
    return sum(-(-size // batch_size) for size in sizes)
