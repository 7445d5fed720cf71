"""The training loss on dev data, from the logits that were computed to score it."""

import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from bert_jax.data import packing
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised
from bert_jax.tasks.supervised.packed_batches import PackedBatches

log = logging.getLogger(__name__)

_MOST_EXAMPLES, _MOST_LOGITS = 256, 2**22  # at once


class DevLoss:
    def __init__(self, task: Supervised[Any, Any], labelled: Sequence[Example]) -> None:
        self._batches = PackedBatches(labelled, 1, 1, 0, 1)
        self._sums = jax.jit(lambda logits, batch: (task.loss(logits, batch), task.count(batch)))

    @classmethod
    def of(
        cls,
        task: Supervised[Any, Any],
        records: Sequence[Any],
        scored: Sequence[Example],
        setup: Setup,
    ) -> "DevLoss | None":
        """Returns None unless the records' training examples have the inputs that are `scored`."""
        try:
            labelled = task.examples(records, setup, training=True) if task.has_dev_loss else []
        except InputError as error:
            log.warning("There will be no dev loss: %s", error)
            return None
        ids = [[x.ids.tobytes() for e in side for x in e.inputs] for side in (labelled, scored)]
        return cls(task, labelled) if ids[0] == ids[1] else None

    def __call__(self, logits: Sequence[Logits]) -> float:
        """Returns the mean loss, given the logits of the examples' inputs in order."""
        count, length = len(self._batches.examples), self._batches.row_length
        each, totals = len(logits) // count, np.zeros(2)
        shape = (each if logits[0].ndim == 1 else length, logits[0].shape[-1])
        rows = int(np.clip(_MOST_LOGITS // np.prod(shape), 1, _MOST_EXAMPLES))
        for first in range(0, count, rows):
            own = np.arange(first, min(first + rows, count))
            placed = np.zeros((rows, *shape), np.float32)
            for row, index in enumerate(own.tolist()):
                outputs = np.vstack(logits[index * each : (index + 1) * each])
                placed[row, : len(outputs)] = outputs
            batch = self._batches.rows(packing.with_empty_rows(own[:, None], rows))
            totals += jax.device_get(self._sums(placed, batch))
        return float(totals[0] / max(totals[1], 1e-9))
