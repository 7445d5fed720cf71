"""The paper's objective: a masked language model, and next-sentence prediction.

A model that reads in one direction gets unmasked rows, and so trains as a plain language model.
"""

import math
from collections.abc import Mapping

from flax import linen as nn

from bert_jax.config.registry import register
from bert_jax.data.batches import DeviceBatch
from bert_jax.model import Bert, BertOutput
from bert_jax.model.dropout import RowKeys
from bert_jax.tasks.losses import cross_entropy_sums
from bert_jax.tasks.objectives.objective import Sums
from bert_jax.tasks.objectives.pretraining_objective import PretrainingObjective
from bert_jax.tasks.scores import Scores

_ALWAYS_REPORTED = ("mlm_loss", "mlm_perplexity", "mlm_accuracy", "nsp_loss", "nsp_accuracy")


@register("mlm")
class MaskedLM(PretrainingObjective):
    def __call__(self, bert: Bert, batch: DeviceBatch, dropout_keys: RowKeys | None) -> Sums:
        out = self.encode(bert, batch, dropout_keys, mlm_positions=batch["mlm_positions"])
        return self.head_sums(out, batch)

    @nn.nowrap
    def head_sums(self, out: BertOutput, batch: DeviceBatch) -> Sums:
        """The cross-entropy of each of the model's heads."""
        return {
            head: cross_entropy_sums(logits, batch[f"{head}_labels"], batch[f"{head}_weights"])
            for head, logits in out.logits.items()
        }

    @nn.nowrap
    def heads(self) -> tuple[str, ...]:
        # Without NSP nothing would train the pooler, so there is none.
        return ("pooler", "mlm", "nsp") if self.rows.has_pair_labels else ("mlm",)

    @nn.nowrap
    def loss_weights(self) -> dict[str, float]:
        return {"mlm": 1.0, "nsp": 1.0} if self.rows.has_pair_labels else {"mlm": 1.0}

    @nn.nowrap
    def uniform_loss(self) -> float | None:
        classes, weights = {"mlm": self.arch.vocab_size, "nsp": 2}, self.loss_weights()
        if not weights.keys() <= classes.keys():
            return None
        return sum(weight * math.log(classes[term]) for term, weight in weights.items())

    @nn.nowrap
    def scores(self, means: Mapping[str, float]) -> Scores:
        """A score that could not be measured is None."""
        scores = dict.fromkeys(_ALWAYS_REPORTED) | super().scores(means)
        if "mlm_loss" in means:
            scores["mlm_perplexity"] = math.exp(min(means["mlm_loss"], 700))
        return scores
