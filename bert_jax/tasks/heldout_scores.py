"""Scoring a pre-training run on one corpus's held-out documents."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from bert_jax.config.curriculum import Phase
from bert_jax.config.kinds import NATURAL
from bert_jax.config.schema import PRETRAINING, Scope, key, settings
from bert_jax.data.batches import Batch, GlobalBatch
from bert_jax.data.pretraining.corpora import TrainingCorpus
from bert_jax.data.pretraining.examples import Examples
from bert_jax.data.randomness import Keys
from bert_jax.tasks.objectives.pretraining_objective import PretrainingObjective
from bert_jax.tasks.objectives.yardstick import yardstick_for
from bert_jax.tasks.stage import Evaluator

BASELINES = ("unigram_loss", "standard_mlm_loss")
_KEYS = Keys.from_seed(0).fold("heldout")  # The same in every run, so that runs can be compared.


@settings("eval", Scope.RESUMABLE, read_in=PRETRAINING)
class HeldoutSettings:
    batches: int = key(16, NATURAL, "The most batches in one evaluation of a corpus. 0: none.")
    standard_tokens: int = key(
        262_144, NATURAL, "The most held-out tokens for `standard_mlm_loss`. 0: none."
    )


class Heldout:
    def __init__(
        self, corpus: TrainingCorpus, objective: PretrainingObjective, limits: HeldoutSettings
    ) -> None:
        self._corpus, self._objective, self._limits = corpus, objective, limits
        self._yardstick = yardstick_for(objective) if limits.standard_tokens else None
        is_scored = limits.batches and corpus.heldout.num_documents
        self.objectives = [*filter(None, [objective, self._yardstick])] if is_scored else []
        self._examples = functools.cache(self._make_examples)
        self._unigram_loss = functools.cache(self._compute_unigram_loss)

    def batches(self, phase: Phase) -> Iterator[GlobalBatch]:
        """With the run's own masking."""
        return self._batches(self._objective, phase, self._limits.batches * phase.batch_size)

    def means(self, phase: Phase, model: Evaluator) -> dict[str, float]:
        """The objective's, and the BASELINES that can be measured."""
        if not self.objectives:
            return {}
        means = model.means(self._objective, phase, self.batches(phase))
        if "mlm_loss" in means:
            means["unigram_loss"] = self._unigram_loss(phase)
        if self._yardstick is not None:
            rows = -(-self._limits.standard_tokens // phase.seq_length)
            batches = self._batches(self._yardstick, phase, rows)
            if (loss := model.means(self._yardstick, phase, batches).get("mlm_loss")) is not None:
                means["standard_mlm_loss"] = loss
        return means

    def _batches(
        self, objective: PretrainingObjective, phase: Phase, most_rows: int
    ) -> Iterator[GlobalBatch]:
        """Rows of padding fill the last."""
        if not self._corpus.heldout.num_documents:
            return
        objective = objective.in_phase(phase)
        examples = self._examples(objective, phase)
        count = min(examples.rows_per_epoch, most_rows)

        def take(first: int, rows: Int[np.ndarray, " b"]) -> Batch:
            batch = objective.prepare(examples.batch(first + rows), _KEYS.fold("row", first + rows))
            for array in batch.values():
                array[first + rows >= count] = 0
            batch["nsp_weights"] *= examples.has_both_labels
            return batch

        for first in range(0, count, phase.batch_size):
            yield GlobalBatch(phase.batch_size, functools.partial(take, first))

    def _compute_unigram_loss(self, phase: Phase) -> float:
        """On the same targets, of a model that knows only how often each token occurs."""
        counts = self._corpus.corpus.token_counts + 1
        batches = (batch.take(np.arange(batch.size)) for batch in self.batches(phase))
        targets = np.concatenate([b["mlm_labels"][b["mlm_weights"] > 0] for b in batches])
        return float(-np.log(counts[targets] / counts.sum()).mean())

    def _make_examples(self, objective: PretrainingObjective, phase: Phase) -> Examples:
        split, rows = self._corpus.heldout, objective.rows
        has_pairs = split.num_documents < split.num_sentences
        nsp = rows.nsp and has_pairs and split.num_documents > 1
        rows = dataclasses.replace(rows, nsp=nsp, sop=rows.sop and has_pairs)
        tokenizer = objective.tokenizer
        return Examples(split, tokenizer, rows, phase.seq_length, _KEYS, objective.mask)
