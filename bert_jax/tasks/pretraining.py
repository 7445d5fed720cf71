"""Pre-training: an objective on the rows of one corpus, or of a mixture."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, Self

from ml_collections import ConfigDict

from bert_jax.config.behavior import OLDEST, Behavior
from bert_jax.config.curriculum import Phase, key_of, phases_of
from bert_jax.config.registry import read
from bert_jax.data.batches import GlobalBatch
from bert_jax.data.corpus import Corpus, read_manifest
from bert_jax.data.pretraining.corpora import (
    CorpusSettings,
    TrainingCorpus,
    corpus_paths,
    shared_tokenizer,
)
from bert_jax.data.pretraining.examples import Masker
from bert_jax.data.pretraining.position import Position
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.pretraining.stream import RowStream
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.storage import files
from bert_jax.tasks.heldout_scores import BASELINES, Heldout, HeldoutSettings
from bert_jax.tasks.objectives.pretraining_objective import (
    PretrainingObjective,
    build_objective,
    objective_part,
)
from bert_jax.tasks.objectives.teacher import Teacher
from bert_jax.tasks.scores import Scores
from bert_jax.tasks.stage import Evaluator, Stage
from bert_jax.tokenization import Tokenizer, placeholder_tokenizer
from bert_jax.tokenization.added_words import added_words

log = logging.getLogger(__name__)


class Pretraining(Stage):
    verb = "pretrain"
    scored_on = "heldout"
    objective: PretrainingObjective

    @classmethod
    def check_config(cls, config: ConfigDict) -> list[Phase]:
        phases = phases_of(config)
        objective_part(config)
        if _starts_anew(config):
            build_objective(config, Architecture.from_config(config.model), placeholder_tokenizer())
        return phases

    @classmethod
    def collection(cls, config: ConfigDict) -> str:
        return "corpus"

    @classmethod
    def check_data(cls, config: ConfigDict, for_sweep: bool = True) -> dict[str, str]:
        shared_tokenizer(paths := corpus_paths(config))
        return {
            "data.path": ",".join(read_manifest(files.as_path(p))["fingerprint"] for p in paths)
        }

    @classmethod
    def choose_tokenizer(cls, config: ConfigDict, inherited: Tokenizer | None) -> Tokenizer:
        tokenizer = shared_tokenizer(corpus_paths(config))
        if inherited is not None and added_words(tokenizer, inherited) is None:
            raise InputError(
                f"data.path: {config.data.path} was prepared with another vocabulary or casing "
                f"than the model that it starts from: {tokenizer.difference_from(inherited)}. "
                f"Prepare it with --tokenizer={config.init_from or config.objective.teacher}"
            )
        return tokenizer

    @classmethod
    def open(
        cls,
        config: ConfigDict,
        tokenizer: Tokenizer,
        batch_shards: int,
        teacher: Teacher | None = None,
    ) -> Self:
        check_batches_split(config, batch_shards)
        return cls(config, tokenizer, teacher)

    def __init__(
        self, config: ConfigDict, tokenizer: Tokenizer, teacher: Teacher | None = None
    ) -> None:
        self.config, self.tokenizer = config, tokenizer
        self.objective = build_objective(
            config, Architecture.from_config(config.model), tokenizer, teacher
        )
        self.fingerprints = self.check_data(config)

    def load_data(
        self,
        source: str | None = None,
        checkpoint: Mapping[str, Any] = {},
        trained_on: Mapping[str, str | None] = {},
    ) -> None:
        config, cached = self.config, read(CorpusSettings, self.config).cached_shards
        opened = [Corpus.open(path, cached) for path in corpus_paths(config)]
        self._corpora, limits = TrainingCorpus.all_of(config, opened), read(HeldoutSettings, config)
        self._heldouts = [Heldout(corpus, self.objective, limits) for corpus in self._corpora]
        self.scoring_objectives = max((heldout.objectives for heldout in self._heldouts), key=len)
        self.scores_its_start = bool(self.scoring_objectives and source)
        for corpus in self._corpora:
            if self.objective.rows.has_pair_labels:
                corpus.check_has_pairs(self.objective.rows)
            if not corpus.heldout.num_documents:
                log.warning("%s has no held-out documents, so it will have no scores.", corpus.path)
        keys = Keys.from_seed(config.seed)
        if source and read(Behavior, config).order_version != OLDEST:
            keys = keys.fold(source)  # The source may have been trained with the same seed.

        def rows_of(phase: Phase) -> tuple[RowFormat, Masker]:
            objective = self.objective.in_phase(phase)
            return objective.rows, objective.mask

        self._rows = RowStream(config, self._corpora, keys, rows_of, checkpoint, trained_on)
        self.phases = self._rows.phases

    def batch_sizes(self, phase: Phase) -> list[int]:
        return [phase.batch_size]

    def train_batch(self, phase: Phase, step: int) -> GlobalBatch:
        objective = self.objective.in_phase(phase)
        return GlobalBatch(
            phase.batch_size, lambda rows: objective.prepare(*self._rows.batch(phase, step, rows))
        )

    def position(self, step: int) -> Position:
        return self._rows.position(step)

    def heldout_batches(self, phase: Phase) -> Iterator[GlobalBatch]:
        """With the run's own masking."""
        return (batch for heldout in self._heldouts for batch in heldout.batches(phase))

    def evaluate(self, phase: Phase, model: Evaluator) -> Scores:
        """A mixture's own scores weigh its corpora by size, so that other weights compare."""
        each = [heldout.means(phase, model) for heldout in self._heldouts]
        if len(each) == 1:
            return self._scores(each[0])
        sizes, means = [listed.corpus.num_tokens for listed in self._corpora], {}
        for name in dict.fromkeys(name for own in each for name in own):
            known = [
                (own[name], size) for own, size in zip(each, sizes, strict=True) if name in own
            ]
            means[name] = sum(x * size for x, size in known) / sum(size for _, size in known)
        return self._scores(means) | {
            f"{corpus.name}/{name}": score
            for corpus, own in zip(self._corpora, each, strict=True)
            for name, score in self._scores(own).items()
        }

    def progress(self, step: int) -> dict[str, float]:
        names = [f"epochs/{corpus.name}" for corpus in self._corpora]
        return dict(
            zip(names if len(names) > 1 else ["epochs"], self._rows.epochs(step), strict=True)
        )

    def _scores(self, means: dict[str, float]) -> Scores:
        own = {name: mean for name, mean in means.items() if name not in BASELINES}
        return self.objective.scores(own) | {name: means.get(name) for name in BASELINES}


def _starts_anew(config: ConfigDict) -> bool:
    return config.init_from is None and not config.objective.start_from_teacher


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
