"""Scoring a pre-training run on one dataset's held-out text."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int

from bert_jax.config.curriculum import Phase
from bert_jax.config.kinds import NATURAL
from bert_jax.config.schema import PRETRAINING, Scope, key, settings
from bert_jax.data.batches import Batch, GlobalBatch
from bert_jax.data.pretraining.source import Dataset, Rows
from bert_jax.data.randomness import Keys
from bert_jax.tasks.objectives.pretraining_objective import PretrainingObjective
from bert_jax.tasks.objectives.standard_mlm import standard_mlm_for
from bert_jax.tasks.stage import Evaluator

BASELINES = ("unigram_loss", "standard_mlm_loss")
# The same in every run, so that runs can be compared.
HELDOUT_KEYS = Keys.from_seed(0).fold("heldout")


@settings("eval", Scope.RESUMABLE, read_in=PRETRAINING)
class HeldoutSettings:
    batches: int = key(16, NATURAL, "The most batches in one evaluation of a corpus. 0: none.")
    standard_tokens: int = key(
        262_144, NATURAL, "The most held-out tokens for `standard_mlm_loss`. 0: none."
    )


class Heldout:
    """A dataset's held-out batches, and the model's scores on them."""

    def __init__(
        self,
        dataset: Dataset,
        objective: PretrainingObjective,
        limits: HeldoutSettings,
        phases: Sequence[Phase],
    ) -> None:
        self._dataset, self._objective, self._limits = dataset, objective, limits
        self._standard = standard_mlm_for(objective, phases) if limits.standard_tokens else None
        is_scored = limits.batches and dataset.has_heldout
        self.objectives = [*filter(None, [objective, self._standard])] if is_scored else []
        self._examples = functools.cache(self._make_examples)
        self._unigram_loss = functools.cache(self._compute_unigram_loss)

    def batches(self, phase: Phase) -> Iterator[GlobalBatch]:
        """Yields the held-out batches, with the run's masking."""
        return self._batches(self._objective, phase, self._limits.batches * phase.batch_size)

    def means(self, phase: Phase, model: Evaluator) -> dict[str, float]:
        """Returns the means of the objective's metrics, and the BASELINES that can be measured."""
        if not self.objectives:
            return {}
        means = model.means(self._objective, phase, self.batches(phase))
        if "mlm_loss" in means and self._dataset.token_counts is not None:
            means["unigram_loss"] = self._unigram_loss(phase)
        if self._standard is not None and standard_mlm_for(self._objective, [phase]):
            rows = -(-self._limits.standard_tokens // phase.seq_length)
            batches = self._batches(self._standard, phase, rows)
            if (loss := model.means(self._standard, phase, batches).get("mlm_loss")) is not None:
                means["standard_mlm_loss"] = loss
        return means

    def _batches(
        self, objective: PretrainingObjective, phase: Phase, max_rows: int
    ) -> Iterator[GlobalBatch]:
        """Yields up to `max_rows` rows in batches. The last batch is filled with padding."""
        if not self._dataset.has_heldout:
            return
        objective = objective.in_phase(phase)
        examples = self._examples(objective, phase)
        count = min(examples.rows_per_epoch, max_rows)

        def take(first: int, rows: Int[np.ndarray, " b"]) -> Batch:
            keys, size = (
                HELDOUT_KEYS.fold("row", first + rows),
                min(phase.batch_size, count - first),
            )
            batch = objective.prepare_rows(examples.batch(first + rows), keys, rows, size)
            for array in batch.values():
                array[first + rows >= count] = 0
            return batch

        for first in range(0, count, phase.batch_size):
            yield GlobalBatch(phase.batch_size, functools.partial(take, first))

    def _compute_unigram_loss(self, phase: Phase) -> float:
        """Returns the held-out loss of a model that knows only each token's frequency."""
        counts = np.asarray(self._dataset.token_counts) + 1
        batches = (batch.take(np.arange(batch.size)) for batch in self.batches(phase))
        targets = np.concatenate([b["mlm_labels"][b["mlm_weights"] > 0] for b in batches])
        return float(-np.log(counts[targets] / counts.sum()).mean())

    def _make_examples(self, objective: PretrainingObjective, phase: Phase) -> Rows:
        return self._dataset.heldout_rows(objective.row_recipe(phase), HELDOUT_KEYS)
