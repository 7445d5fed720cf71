"""What the loop asks of a stage of training. There are two: `Pretraining` and `Finetuning`."""

import abc
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np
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
    """The current weights, without dropout. Every host gets the same answers."""

    def means(
        self, objective: Objective, phase: Phase, batches: Iterable[GlobalBatch]
    ) -> dict[str, float]:
        """An objective's sums over its counts, named `TERM_METRIC`."""

    def logits(self, inputs: Sequence[Input], head: str) -> list[Float[np.ndarray, "..."]]: ...

    def layer_means(self, inputs: Sequence[Input]) -> dict[str, float]:
        """The losses and metrics that the model's layers add, by name."""


class Stage(abc.ABC):
    """An objective and its data."""

    verb: ClassVar[str]
    scored_on: ClassVar[str]  # the name of the data that `evaluate` reads

    config: ConfigDict  # with whatever the data decided, such as the steps in an epoch
    objective: Objective
    tokenizer: Tokenizer
    fingerprints: dict[str, str]  # of the data by its key, which a resumed run must find unchanged
    labels: tuple[str, ...] = ()  # of the classifier or the tagger
    best_by: str | None = None  # the score that chooses the run's model. None: its last step.
    scoring_objectives: Sequence[Objective] = ()  # whose means it asks for. They compile ahead.
    analysis: Mapping[str, list[list[str]]] = {}  # tables about the last evaluation, by title
    scores_its_start: bool = False  # whether it is also evaluated at step 0

    @classmethod
    @abc.abstractmethod
    def check_config(cls, config: ConfigDict) -> list[Phase]:
        """Checks what it can without the model or the data. The phases' steps may be unknown."""

    @classmethod
    @abc.abstractmethod
    def collection(cls, config: ConfigDict) -> str | None:
        """The key under `data` that gives a sweep the path of its data, if it needs one."""

    @classmethod
    @abc.abstractmethod
    def check_data(cls, config: ConfigDict, for_sweep: bool = True) -> dict[str, str]:
        """Checks that a run can train on the data and a sweep score on it. Gives `fingerprints`."""

    @classmethod
    @abc.abstractmethod
    def choose_tokenizer(cls, config: ConfigDict, inherited: Tokenizer | None) -> Tokenizer:
        """`inherited` is that of `init_from`."""

    @classmethod
    @abc.abstractmethod
    def open(
        cls,
        config: ConfigDict,
        tokenizer: Tokenizer,
        batch_shards: int,
        adapt: Adapter = lambda x: x,
    ) -> Self:
        """The stage, for batches that split into `batch_shards`. The model's keys must be set."""

    def load_data(  # noqa: B027
        self,
        source: str | None = None,
        checkpoint: Mapping[str, Any] = {},
        trained_on: Mapping[str, str | None] = {},
    ) -> None:
        """Opens what `open` has left for a run that really trains, and finds its place there.

        Args:
          source: the fingerprint of the model that the run started from, if there is one.
          checkpoint: the description of the checkpoint that it goes on from, if there is one.
          trained_on: the fingerprints that this checkpoint was made with.
        """

    @functools.cached_property
    def phases(self) -> list[Phase]:
        return phases_of(self.config)

    def position(self, step: int) -> Position | None:
        """The place in the data after `step`, if the step alone does not tell it."""
        return None

    @abc.abstractmethod
    def batch_sizes(self, phase: Phase) -> Sequence[int]:
        """The numbers of rows that its batches are expected to have."""

    @abc.abstractmethod
    def train_batch(self, phase: Phase, step: int) -> GlobalBatch:
        """Must depend on nothing but its arguments and the config."""

    @abc.abstractmethod
    def evaluate(self, phase: Phase, model: Evaluator) -> Scores: ...

    def progress(self, step: int) -> dict[str, float]:
        """How much of the data the first `step` steps have seen, for the metrics."""
        return {}
