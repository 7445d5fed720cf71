"""The interface between the training loop and its two stages, `Pretraining` and `Finetuning`."""

import abc
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float
from ml_collections import ConfigDict

from bert_jax.config.curriculum import Phase, phases_of
from bert_jax.config.kinds import MODEL, PART, PATH, SEED
from bert_jax.config.registry import Part
from bert_jax.config.schema import Scope, key, settings
from bert_jax.data.batches import GlobalBatch
from bert_jax.data.inputs import Input
from bert_jax.data.pretraining.position import Position
from bert_jax.tasks.objectives.objective import Adapter, Objective
from bert_jax.tasks.scores import Scores
from bert_jax.tokenization import Tokenizer


@settings("")
class RunSettings:
    seed: int = key(0, SEED, "Decides the initial weights, the data order, the masks and dropout.")
    task: Part | None = key(
        None, PART, "What to fine-tune on. None: pre-training.", scope=Scope.STATE
    )
    init_from: str | None = key(
        None, MODEL, "A model whose weights start the run.", scope=Scope.RESUMABLE
    )
    path: str | None = key(
        None,
        PATH,
        "A prepared corpus, several with commas, or a task's folder.",
        scope=Scope.RESUMABLE,
        section="data",
    )


class Evaluator(Protocol):
    """Runs the model with its current weights and no dropout. All hosts get the same results."""

    @property
    def mesh(self) -> Mesh: ...

    def means(
        self, objective: Objective, phase: Phase, batches: Iterable[GlobalBatch]
    ) -> dict[str, float]:
        """Returns the mean of each of the objective's metrics, named `TERM_METRIC`."""

    def logits(self, inputs: Sequence[Input], head: str) -> list[Float[np.ndarray, "..."]]: ...

    def layer_means(self, inputs: Sequence[Input]) -> dict[str, float]:
        """Returns the losses and metrics that the model's layers add, by name."""


class Stage(abc.ABC):
    """An objective and its data."""

    verb: ClassVar[str]
    scored_on: ClassVar[str]  # the name of the data that `evaluate` reads

    config: ConfigDict  # includes values derived from the data, such as the steps in an epoch
    objective: Objective
    tokenizer: Tokenizer
    fingerprints: dict[str, str]  # the data's digests by config key, which resuming compares
    labels: tuple[str, ...] = ()  # the label names of a classifier or a tagger
    best_by: str | None = None  # the score that picks the best checkpoint. None: use the last.
    scoring_objectives: Sequence[
        Objective
    ] = ()  # those that `evaluate` uses, compiled at the start
    analysis: Mapping[str, list[list[str]]] = {}  # tables about the last evaluation, by title
    evaluates_at_start: bool = False  # whether it is also evaluated at step 0

    @classmethod
    @abc.abstractmethod
    def check_config(cls, config: ConfigDict) -> list[Phase]:
        """Checks the config alone, and returns its phases. Their steps may not be known yet."""

    @classmethod
    @abc.abstractmethod
    def collection(cls, config: ConfigDict) -> str | None:
        """Returns the sweep's `data.NAME` key that holds this run's data path, if it has one."""

    @classmethod
    @abc.abstractmethod
    def check_data(cls, config: ConfigDict, for_sweep: bool = True) -> dict[str, str]:
        """Checks that the data allows training, and a sweep's scoring. Returns `fingerprints`."""

    @classmethod
    @abc.abstractmethod
    def choose_tokenizer(cls, config: ConfigDict, inherited: Tokenizer | None) -> Tokenizer:
        """Returns the run's tokenizer. `inherited` is the tokenizer of `init_from`."""

    @classmethod
    @abc.abstractmethod
    def open(
        cls,
        config: ConfigDict,
        tokenizer: Tokenizer,
        batch_shards: int,
        adapt: Adapter = lambda x: x,
    ) -> Self:
        """Returns a stage whose batches split into `batch_shards`. The model keys must be set."""

    def load_data(  # noqa: B027
        self,
        source: str | None = None,
        checkpoint: Mapping[str, Any] = {},
        trained_on: Mapping[str, str | None] = {},
    ) -> None:
        """Loads the training data and seeks to the run's position. `--check` skips this.

        Args:
          source: the fingerprint of the model that the run started from, if there is one.
          checkpoint: the description of the checkpoint that the run resumes from, if there is one.
          trained_on: the fingerprints that this checkpoint was made with.
        """

    @functools.cached_property
    def phases(self) -> list[Phase]:
        return phases_of(self.config)

    def position(self, step: int) -> Position | None:
        """Returns the position in the data after `step`, or None if the step determines it."""
        return None

    @abc.abstractmethod
    def batch_sizes(self, phase: Phase) -> Sequence[int]:
        """Returns the numbers of rows that the phase's batches are expected to have."""

    @abc.abstractmethod
    def train_batch(self, phase: Phase, step: int) -> GlobalBatch:
        """Returns a step's batch, which must depend only on the arguments and the config."""

    @abc.abstractmethod
    def evaluate(self, phase: Phase, model: Evaluator) -> Scores: ...

    def progress(self, step: int) -> dict[str, float]:
        """Returns how much of the data the first `step` steps have seen, for the metrics."""
        return {}
