"""Pre-training: an objective on the rows of a prepared corpus."""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from typing import Self

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from bert_jax.config.curriculum import Phase, key_of, phases_of
from bert_jax.config.kinds import NATURAL
from bert_jax.config.registry import read
from bert_jax.config.schema import PRETRAINING, Scope, key, settings
from bert_jax.data.batches import Batch, GlobalBatch
from bert_jax.data.corpus import Corpus, Split, read_manifest, read_tokenizer
from bert_jax.data.pretraining.examples import Examples
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.storage import files
from bert_jax.tasks.objectives.pretraining_objective import (
    PretrainingObjective,
    build_objective,
    objective_part,
)
from bert_jax.tasks.objectives.teacher import Teacher
from bert_jax.tasks.objectives.yardstick import yardstick_for
from bert_jax.tasks.scores import Scores
from bert_jax.tasks.task import Evaluator, RunSettings, Task
from bert_jax.tokenization import Tokenizer, placeholder_tokenizer
from bert_jax.tokenization.added_words import added_words

log = logging.getLogger(__name__)

_WITHOUT_NSP = "or train without NSP: --config.objective.nsp=False"


@settings("eval", Scope.RESUMABLE, read_in=PRETRAINING)
class HeldoutSettings:
    batches: int = key(16, NATURAL, "The most batches in one evaluation. 0: none.")
    standard_tokens: int = key(
        262_144, NATURAL, "The most held-out tokens for `standard_mlm_loss`. 0: none."
    )


class Pretraining(Task):
    verb = "pretrain"
    scored_on = "heldout"
    objective: PretrainingObjective

    @classmethod
    def check_config(cls, config: ConfigDict) -> list[Phase]:
        phases = phases_of(config)
        objective_part(config)
        if config.init_from is None and not config.objective.start_from_teacher:
            build_objective(config, Architecture.from_config(config.model), placeholder_tokenizer())
        return phases

    @classmethod
    def collection(cls, config: ConfigDict) -> str:
        return "corpus"

    @classmethod
    def check_data(cls, config: ConfigDict, for_sweep: bool = True) -> None:
        if config.data.path is None:
            raise InputError("Set --config.data.path to a corpus made by `bert-jax prepare`.")
        read_manifest(files.as_path(config.data.path))

    @classmethod
    def choose_tokenizer(cls, config: ConfigDict, inherited: Tokenizer | None) -> Tokenizer:
        cls.check_data(config)
        tokenizer = read_tokenizer(files.as_path(config.data.path))
        if inherited is not None and added_words(tokenizer, inherited) is None:
            raise InputError(
                f"data.path: {config.data.path} was prepared with another vocabulary or casing "
                f"than the model that it starts from: {tokenizer} against {inherited}. "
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
        arch = Architecture.from_config(config.model)
        return cls(config, arch, Corpus.open(config.data.path), teacher)

    def __init__(
        self, config: ConfigDict, arch: Architecture, corpus: Corpus, teacher: Teacher | None = None
    ) -> None:
        self.config, self.objective = (
            config,
            build_objective(config, arch, corpus.tokenizer, teacher),
        )
        self.tokenizer, self.fingerprints = corpus.tokenizer, {"data.path": corpus.fingerprint}
        self._run, self._corpus = read(RunSettings, config), corpus
        self._limits = read(HeldoutSettings, config)
        is_scored = bool(self._limits.batches and corpus.heldout.num_documents)
        has_yardstick = is_scored and self._limits.standard_tokens
        self._yardstick = yardstick_for(self.objective) if has_yardstick else None
        if is_scored:
            self.scoring_objectives = [*filter(None, [self.objective, self._yardstick])]
        if self.objective.rows.has_pair_labels:
            _check_pairs_are_possible(corpus.train, self._run.path, self.objective.rows)
        if not corpus.heldout.num_documents:
            log.warning("The corpus has no held-out documents, so the run will have no scores.")
        self._train = {phase: self._train_examples(phase) for phase in phases_of(config)}
        self._heldout_examples = functools.cache(self._make_heldout_examples)
        self._unigram_loss = functools.cache(self._compute_unigram_loss)

    def batch_sizes(self, phase: Phase) -> list[int]:
        return [phase.batch_size]

    def train_batch(self, phase: Phase, step: int) -> GlobalBatch:
        first, examples = (step - phase.start) * phase.batch_size, self._train[phase]
        objective = self.objective.in_phase(phase)
        return GlobalBatch(phase.batch_size, lambda rows: _batch(objective, examples, first + rows))

    def heldout_batches(self, phase: Phase) -> Iterator[GlobalBatch]:
        """With the run's own masking."""
        return self._heldout_batches(self.objective, phase, self._limits.batches * phase.batch_size)

    def evaluate(self, phase: Phase, model: Evaluator) -> Scores:
        means = model.means(self.objective, phase, self.heldout_batches(phase))
        unigram_loss = self._unigram_loss(phase) if "mlm_loss" in means else None
        standard_loss = None
        if self._yardstick is not None:
            rows = -(-self._limits.standard_tokens // phase.seq_length)
            batches = self._heldout_batches(self._yardstick, phase, rows)
            standard_loss = model.means(self._yardstick, phase, batches).get("mlm_loss")
        scores = self.objective.scores(means)
        return scores | {"unigram_loss": unigram_loss, "standard_mlm_loss": standard_loss}

    def _heldout_batches(
        self, objective: PretrainingObjective, phase: Phase, most_rows: int
    ) -> Iterator[GlobalBatch]:
        """Rows of padding fill the last."""
        if not self._corpus.heldout.num_documents:
            return
        objective = objective.in_phase(phase)
        examples = self._heldout_examples(objective, phase)
        count = min(examples.rows_per_epoch, most_rows)

        def take(first: int, rows: Int[np.ndarray, " b"]) -> Batch:
            batch = _batch(objective, examples, first + rows)
            for array in batch.values():
                array[first + rows >= count] = 0
            batch["nsp_weights"] *= examples.has_both_labels
            return batch

        for first in range(0, count, phase.batch_size):
            yield GlobalBatch(phase.batch_size, functools.partial(take, first))

    def _compute_unigram_loss(self, phase: Phase) -> float:
        """On the same targets, of a model that knows only how often each token occurs."""
        counts = self._corpus.token_counts + 1
        batches = (batch.take(np.arange(batch.size)) for batch in self.heldout_batches(phase))
        targets = np.concatenate([b["mlm_labels"][b["mlm_weights"] > 0] for b in batches])
        return float(-np.log(counts[targets] / counts.sum()).mean())

    def _train_examples(self, phase: Phase) -> Examples:
        keys = Keys.from_seed(self._run.seed).fold("phase", phase.index)
        own = self.objective.in_phase(phase)
        examples = Examples(
            self._corpus.train, self.tokenizer, own.rows, phase.seq_length, keys, own.mask
        )
        if self.objective.rows.nsp and not examples.split_bins:
            raise InputError(
                f"data.path: {self._run.path} fills only one row of {phase.seq_length}, "
                f"so all NSP labels would be alike. Add text, {_WITHOUT_NSP}"
            )
        epochs = (phase.stop - phase.start) * phase.batch_size / examples.rows_per_epoch
        log.info(
            f"Steps {phase.start + 1:,} to {phase.stop:,}: {phase.batch_size:,} rows of "
            f"{phase.seq_length} each, {epochs:.2f} epochs."
        )
        return examples

    def _make_heldout_examples(self, objective: PretrainingObjective, phase: Phase) -> Examples:
        """The same whatever the seed, so that runs can be compared."""
        split, keys = self._corpus.heldout, Keys.from_seed(0).fold("heldout")
        nsp = objective.rows.nsp and 1 < split.num_documents < split.num_sentences
        sop = objective.rows.sop and split.num_documents < split.num_sentences
        rows = dataclasses.replace(objective.rows, nsp=nsp, sop=sop)
        return Examples(split, self.tokenizer, rows, phase.seq_length, keys, objective.mask)


def _batch(
    objective: PretrainingObjective, examples: Examples, rows: Int[np.ndarray, " b"]
) -> Batch:
    return objective.prepare(examples.batch(rows), examples.row_keys(rows))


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


def _check_pairs_are_possible(split: Split, path: str | None, rows: RowFormat) -> None:
    if rows.nsp and split.num_documents < 2:
        raise InputError(
            f"data.path: {path} has one document to train on, and NSP draws its random B from "
            f"another. Add documents, check the --layout that prepare printed, {_WITHOUT_NSP}"
        )
    tokens = np.diff(split.sentence_starts[split.document_starts])
    lone = tokens[np.diff(split.document_starts) == 1].sum() / tokens.sum()
    if lone > 0.5:
        raise InputError(
            f"data.path: {lone:.0%} of {path} is in documents of one sentence, where no B can "
            f"follow A. Check the --layout that prepare printed, "
            + (_WITHOUT_NSP if rows.nsp else "or drop objective.sop.")
        )
    if lone > 0.001:
        fate = "serve only as B" if rows.nsp else "are left out"
        log.warning(f"{lone:.1%} of the text is in one-sentence documents, which {fate}.")
