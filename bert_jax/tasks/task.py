"""What the training loop asks of a task."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Float, Int

from bert_jax.curriculum import Phase
from bert_jax.data.examples import Batch
from bert_jax.data.inputs import Input
from bert_jax.model import Bert
from bert_jax.model.bert import Params
from bert_jax.model.dropout import RowKeys
from bert_jax.tokenization import Tokenizer

DeviceBatch = dict[str, Array]
Scalar = Float[Array, ""]
Sums = dict[str, dict[str, Scalar]]  # by term of the loss, then by measure
Scores = dict[str, float | None]


class GlobalBatch(NamedTuple):
    """A batch before it is built. Each host takes only the rows that its devices hold."""

    size: int
    take: Callable[[Int[np.ndarray, " b"]], Batch]


class Objective(Protocol):
    """The part that runs on the devices. It needs no data, so it can be compiled without any.

    The loss is a sum of terms, each a sum over the batch divided by a count. Keeping sums and
    counts apart lets a batch be split over micro-batches and hosts without changing its gradient.
    """

    module: Bert
    frozen: tuple[str, ...]  # the parts of the weights that are not trained

    def example_row(self, phase: Phase) -> Batch:
        """A batch of one row, for its shapes and types."""

    def counts(self, batch: DeviceBatch) -> dict[str, Scalar]:
        """What each term's sums are divided by."""

    def sums(self, module: Bert, params: Params, batch: DeviceBatch, keys: RowKeys | None) -> Sums:
        """Each term's summed "loss" and other measures. `module` is ours, set up for the mesh."""

    def flops_per_step(self, phase: Phase) -> float: ...


class Evaluator(Protocol):
    """The weights of the moment, without dropout. Every host gets the same answers."""

    def means(self, phase: Phase, batches: Iterable[GlobalBatch]) -> dict[str, float]:
        """The objective's sums over its counts, named `TERM_MEASURE`."""

    def logits(self, inputs: Sequence[Input], head: str) -> list[Float[np.ndarray, "..."]]: ...


class Task(Protocol):
    """An objective and its data."""

    objective: Objective
    tokenizer: Tokenizer
    labels: tuple[str, ...]  # of the classifier or the tagger
    fingerprints: dict[str, str]  # of the data by its key, which a resumed run must find unchanged
    scored_on: str  # the name of the data that `evaluate` reads
    best_by: str | None  # the score that chooses the run's model. None: its last step.
    asks_for_means: bool  # of its Evaluator, which then compiles that before the first step

    def batch_sizes(self, phase: Phase) -> Sequence[int]:
        """The numbers of rows that its batches are expected to have."""

    def train_batch(self, phase: Phase, step: int) -> GlobalBatch:
        """Must depend on nothing but its arguments and the config."""

    def evaluate(self, phase: Phase, model: Evaluator) -> Scores: ...
