"""Two masking rates in one batch, as in UltraBERT. The rows at the high rate have their own head.

The run delivers the head of the rows at `masking.rate`. The other is kept only for resuming.
"""

import dataclasses

from flax import linen as nn

from bert_jax.config.kinds import SHARE
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.pretraining.masking import target_count
from bert_jax.data.pretraining.pairs import Pairs
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.model.dropout import RowKeys
from bert_jax.tasks.objectives.masked_lm import cross_entropy_sums
from bert_jax.tasks.objectives.objective import Sums
from bert_jax.tasks.objectives.row_mix import Positions, RowMix, Targets


@register("two_rates")
class TwoRates(RowMix):
    term = "high"
    high_rate: float = key(
        0.5, SHARE, "The masking rate of some rows. The rest have `masking.rate`."
    )
    high_rows: float = key(0.2, SHARE, "The share of the rows that have it.")

    @nn.nowrap
    def check(self) -> None:
        if self.arch.direction != "both":
            raise InputError("objective.name=two_rates needs the direction both.")

    @nn.nowrap
    def share(self) -> float:
        return self.high_rows

    @nn.nowrap
    def other_targets(self, rows: Pairs, positions: Positions, keys: Keys) -> Targets:
        masking = dataclasses.replace(self.rows.masking, rate=self.high_rate)
        return masking.apply(rows, self.tokenizer, keys)

    @nn.nowrap
    def most_targets(self, length: int) -> int:
        return int(target_count(length, self.high_rate))

    @nn.compact
    def __call__(self, bert: Bert, batch: DeviceBatch, dropout_keys: RowKeys | None) -> Sums:
        out = self.encode(bert, batch, dropout_keys, mlm_positions=batch["mlm_positions"])
        vectors, labels, weights = self.at_other_targets(out, batch)
        table = bert.variables["params"]["embeddings"]["tokens"]
        logits = self.part("mlm_head", name="mlm")(vectors, table)
        return self.head_sums(out, batch) | {"high": cross_entropy_sums(logits, labels, weights)}
