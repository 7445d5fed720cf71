"""What the training loop asks of a task."""

from collections.abc import Iterator
from typing import Protocol

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from bert_jax.curriculum import Phase
from bert_jax.data.examples import Batch
from bert_jax.model import Bert
from bert_jax.model.bert import Params
from bert_jax.model.dropout import RowKeys
from bert_jax.tokenization import Tokenizer

DeviceBatch = dict[str, Array]
Scalar = Float[Array, ""]
Sums = dict[str, dict[str, Scalar]]  # by term of the loss, then by measure
Scores = dict[str, float | None]


class Objective(Protocol):
    """The part that runs on the devices. It needs no data, so it can be compiled without any.

    The loss is a sum of terms, each a sum over the batch divided by a count. Keeping sums and
    counts apart lets a batch be split over micro-batches and hosts without changing its gradient.
    """

    module: Bert

    def batch_shapes(self, phase: Phase) -> dict[str, jax.ShapeDtypeStruct]: ...

    def counts(self, batch: DeviceBatch) -> dict[str, Scalar]:
        """What each term's sums are divided by."""

    def sums(self, module: Bert, params: Params, batch: DeviceBatch, keys: RowKeys | None) -> Sums:
        """Each term's summed "loss" and other measures. `module` is ours, set up for the mesh."""

    def flops_per_step(self, phase: Phase) -> float: ...


class Task(Protocol):
    """An objective and its data. Each host asks only for its own `rows` of a global batch."""

    objective: Objective
    tokenizer: Tokenizer
    fingerprint: str  # of the data, which a resumed run must find unchanged

    def train_batch(self, phase: Phase, step: int, rows: Int[np.ndarray, " b"]) -> Batch:
        """Must depend on nothing but its arguments and the config."""

    def eval_batches(self, phase: Phase, rows: Int[np.ndarray, " b"]) -> Iterator[Batch]:
        """As many on every host, with rows of no weight filling the last."""

    def scores(self, phase: Phase, means: dict[str, float]) -> Scores:
        """What is reported, from the means over the evaluation batches, named `TERM_MEASURE`."""
