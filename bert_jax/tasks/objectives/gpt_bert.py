"""GPT-BERT (Charpentier and Samuel, 2024): some rows are read left to right, and the rest masked.

In both kinds, the output at position i - 1 predicts token i, so they share one head.
"""

import jax.numpy as jnp
from flax import linen as nn

from bert_jax.config.kinds import SHARE
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.pretraining.pairs import Pairs
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.model import Bert, predict_words
from bert_jax.model.dropout import RowKeys
from bert_jax.tasks.objectives.masked_lm import cross_entropy_sums
from bert_jax.tasks.objectives.objective import Sums
from bert_jax.tasks.objectives.row_mix import Positions, RowMix, Targets


@register("gpt_bert")
class GptBert(RowMix):
    term = "causal"
    causal_rows: float = key(1 / 16, SHARE, "The share of the rows that are read left to right.")

    @nn.nowrap
    def check(self) -> None:
        if self.rows.has_pair_labels or not self.arch.is_shifted:
            raise InputError(
                "objective.name=gpt_bert needs model.mlm_shift=True, objective.nsp=False, "
                "objective.sop=False and the direction both."
            )

    @nn.nowrap
    def needs_plain_attention(self) -> bool:
        return True

    @nn.nowrap
    def share(self) -> float:
        return self.causal_rows

    @nn.nowrap
    def other_targets(self, rows: Pairs, positions: Positions, keys: Keys) -> Targets:
        """Every token of text that has a token of its own example before it."""
        return rows.token_ids, rows.is_text & (positions > 0)

    def __call__(self, bert: Bert, batch: DeviceBatch, dropout_keys: RowKeys | None) -> Sums:
        is_earlier = jnp.tri(batch["mask"].shape[1], dtype=bool)
        visible = is_earlier | ~batch["causal_rows"][..., None]
        out = self.encode(
            bert, batch, dropout_keys, mlm_positions=batch["mlm_positions"], visible=visible
        )
        vectors, labels, weights = self.at_other_targets(out, batch)
        logits = predict_words(self.arch, bert.variables["params"], vectors, self.dtype)
        return self.head_sums(out, batch) | {"causal": cross_entropy_sums(logits, labels, weights)}
