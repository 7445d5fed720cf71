"""Pre-training: an objective on the rows of one corpus, or of a mixture."""

import logging
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from bert_jax.config.curriculum import Phase, key_of, phase_config, phases_of
from bert_jax.config.registry import read
from bert_jax.data.batches import Batch, GlobalBatch
from bert_jax.data.corpus import Corpus, Split, read_manifest
from bert_jax.data.pretraining.corpora import CorpusSettings, Source, corpus_paths, shared_tokenizer
from bert_jax.data.pretraining.examples import Examples
from bert_jax.data.pretraining.mixture import Mixture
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
from bert_jax.tasks.task import Evaluator, Task
from bert_jax.tokenization import Tokenizer, placeholder_tokenizer
from bert_jax.tokenization.added_words import added_words

log = logging.getLogger(__name__)


class Pretraining(Task):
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
        cached = read(CorpusSettings, config).cached_shards
        corpora = [Corpus.open(path, cached) for path in corpus_paths(config)]
        return cls(config, Architecture.from_config(config.model), corpora, teacher)

    def __init__(
        self,
        config: ConfigDict,
        arch: Architecture,
        corpus: Corpus | Sequence[Corpus],
        teacher: Teacher | None = None,
    ) -> None:
        corpora = [corpus] if isinstance(corpus, Corpus) else list(corpus)
        self.config, self.tokenizer = config, corpora[0].tokenizer
        self.objective = build_objective(config, arch, self.tokenizer, teacher)
        self.fingerprints = {"data.path": ",".join(corpus.fingerprint for corpus in corpora)}
        self._sources, limits = Source.all_of(config, corpora), read(HeldoutSettings, config)
        self._heldouts = [Heldout(corpus, self.objective, limits) for corpus in corpora]
        self.scoring_objectives = max((heldout.objectives for heldout in self._heldouts), key=len)
        self.scores_its_start = bool(self.scoring_objectives) and not _starts_anew(config)
        for source in self._sources:
            if self.objective.rows.has_pair_labels:
                source.check_has_pairs(self.objective.rows)
            if not source.corpus.heldout.num_documents:
                log.warning("%s has no held-out documents, so it will have no scores.", source.path)
        self._train = {phase: self._mixture(phase) for phase in phases_of(config)}

    def batch_sizes(self, phase: Phase) -> list[int]:
        return [phase.batch_size]

    def train_batch(self, phase: Phase, step: int) -> GlobalBatch:
        first, objective = (step - phase.start) * phase.batch_size, self.objective.in_phase(phase)

        def take(rows: Int[np.ndarray, " b"]) -> Batch:
            keys = self._keys(phase).fold("row", first + rows)
            return objective.prepare(self._train[phase].batch(first + rows), keys)

        return GlobalBatch(phase.batch_size, take)

    def heldout_batches(self, phase: Phase) -> Iterator[GlobalBatch]:
        """With the run's own masking."""
        return (batch for heldout in self._heldouts for batch in heldout.batches(phase))

    def evaluate(self, phase: Phase, model: Evaluator) -> Scores:
        """A mixture's own scores weigh its corpora by size, so that other weights compare."""
        each = [heldout.means(phase, model) for heldout in self._heldouts]
        if len(each) == 1:
            return self._scores(each[0])
        sizes, means = [source.corpus.num_tokens for source in self._sources], {}
        for name in dict.fromkeys(name for own in each for name in own):
            known = [
                (own[name], size) for own, size in zip(each, sizes, strict=True) if name in own
            ]
            means[name] = sum(x * size for x, size in known) / sum(size for _, size in known)
        return self._scores(means) | {
            f"{source.name}/{name}": score
            for source, own in zip(self._sources, each, strict=True)
            for name, score in self._scores(own).items()
        }

    def progress(self, step: int) -> dict[str, float]:
        seen = [
            mixture.epochs(max(0, min(step, phase.stop) - phase.start) * phase.batch_size)
            for phase, mixture in self._train.items()
        ]
        names = [f"epochs/{source.name}" for source in self._sources]
        totals = np.sum(seen, axis=0).tolist()
        return dict(zip(names if len(names) > 1 else ["epochs"], totals, strict=True))

    def _scores(self, means: dict[str, float]) -> Scores:
        own = {name: mean for name, mean in means.items() if name not in BASELINES}
        return self.objective.scores(own) | {name: means.get(name) for name in BASELINES}

    def _keys(self, phase: Phase) -> Keys:
        return Keys.from_seed(self.config.seed).fold("phase", phase.index)

    def _mixture(self, phase: Phase) -> Mixture:
        own, keys = self.objective.in_phase(phase), self._keys(phase)

        def examples_of(split: Split, keys: Keys) -> Examples:
            return Examples(split, self.tokenizer, own.rows, phase.seq_length, keys, own.mask)

        rows = [
            source.rows(own.rows, keys.fold("corpus", index) if index else keys, examples_of)
            for index, source in enumerate(self._sources)
        ]
        mixture = Mixture(
            rows, read(CorpusSettings, phase_config(self.config, phase.index)).weights
        )
        epochs = mixture.epochs((phase.stop - phase.start) * phase.batch_size)
        seen = (f"{x:.2f} epochs of {s.name}" for x, s in zip(epochs, self._sources, strict=True))
        log.info(
            f"Steps {phase.start + 1:,} to {phase.stop:,}: {phase.batch_size:,} rows of "
            f"{phase.seq_length} each, {', '.join(seen)}."
        )
        return mixture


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
