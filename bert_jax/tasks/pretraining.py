"""Pre-training: an objective on the rows of a data source."""

import logging
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from bert_jax.config.behavior import OLDEST, Behavior
from bert_jax.config.checks import named_models
from bert_jax.config.curriculum import Phase, key_of, phases_of
from bert_jax.config.registry import read
from bert_jax.data.batches import Batch, GlobalBatch
from bert_jax.data.pretraining.position import Position
from bert_jax.data.pretraining.ranks import spread_ranks
from bert_jax.data.pretraining.source import data_source
from bert_jax.data.pretraining.stream import RowStream
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.tasks.heldout_scores import BASELINES, Heldout, HeldoutSettings
from bert_jax.tasks.objectives.objective import LAYER_TERM, Adapter
from bert_jax.tasks.objectives.pretraining_objective import (
    ObjectiveChoice,
    PretrainingObjective,
    build_objective,
)
from bert_jax.tasks.scores import Scores
from bert_jax.tasks.stage import Evaluator, Stage
from bert_jax.tokenization import Tokenizer, placeholder_tokenizer
from bert_jax.tokenization.added_words import added_words, with_mask_token

log = logging.getLogger(__name__)


class Pretraining(Stage):
    verb = "pretrain"
    scored_on = "heldout"
    objective: PretrainingObjective

    @classmethod
    def check_config(cls, config: ConfigDict) -> list[Phase]:
        phases = phases_of(config)
        read(ObjectiveChoice, config)
        if not named_models(config):  # A source model may determine the architecture.
            build_objective(config, Architecture.from_config(config.model), placeholder_tokenizer())
        return phases

    @classmethod
    def collection(cls, config: ConfigDict) -> str | None:
        return "corpus" if config.data.source == "corpus" else None

    @classmethod
    def check_data(cls, config: ConfigDict, for_sweep: bool = True) -> dict[str, str]:
        data_source(config).tokenizer()
        return {"data.path": data_source(config).fingerprint()}

    @classmethod
    def choose_tokenizer(cls, config: ConfigDict, inherited: Tokenizer | None) -> Tokenizer:
        tokenizer = data_source(config).tokenizer()
        mask = tokenizer.roles.get("mask_token", "")
        if inherited and "mask_token" not in inherited.roles and mask in inherited.vocab:
            inherited = with_mask_token(inherited, mask)  # as `prepare --mask_token` did
        if inherited is not None and added_words(tokenizer, inherited) is None:
            raise InputError(
                f"data.path: {config.data.path} was prepared with another vocabulary or casing "
                f"than the model that it starts from: {tokenizer.difference_from(inherited)}. "
                f"Prepare it with --tokenizer={named_models(config)[0]}"
            )
        return tokenizer

    @classmethod
    def open(
        cls,
        config: ConfigDict,
        tokenizer: Tokenizer,
        batch_shards: int,
        adapt: Adapter = lambda x: x,
    ) -> Self:
        check_batches_split(config, batch_shards)
        return cls(config, tokenizer, adapt)

    def __init__(
        self, config: ConfigDict, tokenizer: Tokenizer, adapt: Adapter = lambda x: x
    ) -> None:
        self.config, self.tokenizer = config, tokenizer
        self.objective = build_objective(
            config, Architecture.from_config(config.model), tokenizer, adapt
        )
        self._source = data_source(config)
        self.fingerprints = {"data.path": self._source.fingerprint()}

    def load_data(
        self,
        source: str | None = None,
        checkpoint: Mapping[str, Any] = {},
        trained_on: Mapping[str, str | None] = {},
    ) -> None:
        config, limits = self.config, read(HeldoutSettings, self.config)
        self._datasets = self._source.open(self.objective.rows)
        phases = phases_of(config)
        self.heldouts = [Heldout(x, self.objective, limits, phases) for x in self._datasets]
        self.scoring_objectives = max((heldout.objectives for heldout in self.heldouts), key=len)
        self.evaluates_at_start = bool(self.scoring_objectives and source)
        for dataset in self._datasets:
            if not dataset.has_heldout:
                log.warning(
                    "%s has no held-out documents, so it will have no scores.", dataset.name
                )
        keys = Keys.from_seed(config.seed)
        if source and read(Behavior, config).behavior_version != OLDEST:
            keys = keys.fold(source)  # The source may have been trained with the same seed.
        recipe_of = self.objective.row_recipe
        self._rows = RowStream(config, self._datasets, keys, recipe_of, checkpoint, trained_on)
        self.phases = self._rows.phases

    def batch_sizes(self, phase: Phase) -> list[int]:
        return [phase.batch_size]

    def train_batch(self, phase: Phase, step: int) -> GlobalBatch:
        prepare, size = self.objective.in_phase(phase).prepare_rows, phase.batch_size

        def take(rows: Int[np.ndarray, " b"]) -> Batch:
            ranks = spread_ranks(size, step)[rows % size]
            return prepare(*self._rows.batch(phase, step, rows), ranks, size)

        return GlobalBatch(size, take)

    def position(self, step: int) -> Position:
        return self._rows.position(step)

    def evaluate(self, phase: Phase, model: Evaluator) -> Scores:
        """Returns the held-out scores: for a mixture, each corpus's and their mean.

        The mean weighs corpora by size, so that runs with different `data.weights` are comparable.
        """
        all_means = [heldout.means(phase, model) for heldout in self.heldouts]
        if len(all_means) == 1:
            return self._scores(all_means[0])
        by_dataset, overall = list(zip(self._datasets, all_means, strict=True)), {}
        for name in dict.fromkeys(name for means in all_means for name in means):
            known = [(means[name], data.num_tokens) for data, means in by_dataset if name in means]
            overall[name] = sum(x * size for x, size in known) / sum(size for _, size in known)
        return self._scores(overall) | {
            f"{dataset.name}/{name}": score
            for dataset, means in by_dataset
            for name, score in self._scores(means).items()
        }

    def progress(self, step: int) -> dict[str, float]:
        names = [f"epochs/{dataset.name}" for dataset in self._datasets]
        epochs = self._rows.epochs(step)
        return dict(zip(names if len(names) > 1 else ["epochs"], epochs, strict=True))

    def _scores(self, means: dict[str, float]) -> Scores:
        objectives = {name: mean for name, mean in means.items() if name not in BASELINES}
        layers = {name: mean for name, mean in means.items() if name.startswith(f"{LAYER_TERM}_")}
        scores = self.objective.scores(objectives)  # An override may omit the layers' metrics.
        return layers | scores | {name: means.get(name) for name in BASELINES}


def check_batches_split(config: ConfigDict, batch_shards: int) -> None:
    for phase in phases_of(config):
        unit = batch_shards * phase.accumulation
        if phase.batch_size % unit:
            below = phase.batch_size // unit * unit
            raise InputError(
                f"{key_of(config, 'batch_size', phase)} is {phase.batch_size}, which does not "
                f"split over {batch_shards} device(s) and {phase.accumulation} "
                f"micro-batch(es). {below or 2 * unit} or {below + unit} would do."
            )
