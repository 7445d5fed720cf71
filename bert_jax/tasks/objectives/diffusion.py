"""Masked diffusion, as in MDLM and LLaDA: each row is masked at a rate of its own, up to all of it.

The loss divides each target's cross-entropy by that rate. Per token of text, it is then a bound on
the negative log-likelihood, so it compares with the loss of a model that reads left to right.
"""

import math
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Int

from bert_jax.config.registry import register
from bert_jax.data.batches import Batch, DeviceBatch
from bert_jax.data.pretraining.row_layout import unmasked_rows
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.model.dropout import RowKeys
from bert_jax.tasks.objectives.masked_lm import cross_entropy_sums
from bert_jax.tasks.objectives.objective import Scalar, Sums
from bert_jax.tasks.objectives.pretraining_objective import PretrainingObjective
from bert_jax.tasks.scores import Scores

_LEAST_RATE = 0.001


@register("diffusion")
class MaskedDiffusion(PretrainingObjective):
    @nn.nowrap
    def check(self) -> None:
        if self.rows.has_pair_labels or self.arch.direction != "both":
            raise InputError(
                "objective.name=diffusion needs objective.nsp=False, objective.sop=False and the "
                "direction both."
            )
        self.rows.refuse_masking_keys("diffusion draws its own masks")

    @nn.nowrap
    def heads(self) -> tuple[str, ...]:
        return ("mlm",)

    @nn.nowrap
    def loss_weights(self) -> dict[str, float]:
        return {"diffusion": 1.0}

    @nn.nowrap
    def prepare_rows(
        self, batch: Batch, keys: Keys, ranks: Int[np.ndarray, " b"], size: int
    ) -> Batch:
        """The rates are stratified: each row draws from its own part of the range."""
        times = (ranks + keys.fold("time").uniform()) / size
        rates = (_LEAST_RATE + (1 - _LEAST_RATE) * times)[:, None]
        text = unmasked_rows(batch, self.tokenizer)
        chosen = text.is_text & (keys.fold("masks").spread(text.is_text.shape[1]).uniform() < rates)
        changed = {
            "token_ids": np.where(chosen, self.tokenizer.mask_id, text.token_ids),
            "mlm_labels": text.token_ids,
            "mlm_positions": np.indices(chosen.shape, np.int32)[1],
            "mlm_weights": (chosen / rates).astype(np.float32),
            "is_text": text.is_text,
        }
        return self.prepare(batch | changed, keys)

    @nn.nowrap
    def counts(self, batch: DeviceBatch) -> dict[str, Scalar]:
        return {"diffusion": batch["is_text"].sum(dtype=jnp.float32)}

    def __call__(self, bert: Bert, batch: DeviceBatch, dropout_keys: RowKeys | None) -> Sums:
        logits = self.encode(bert, batch, dropout_keys).logits["mlm"]
        sums = cross_entropy_sums(logits, batch["mlm_labels"], batch["mlm_weights"])
        return {"diffusion": {"loss": sums["loss"]}}

    @nn.nowrap
    def scores(self, means: Mapping[str, float]) -> Scores:
        bound = means.get("diffusion_loss")
        perplexity = None if bound is None else math.exp(min(bound, 700))  # 710 would overflow.
        return {"diffusion_loss": bound, "diffusion_perplexity": perplexity}
