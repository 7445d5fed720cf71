"""The feed-forward sublayer."""

from typing import ClassVar

from flax import linen as nn

from bert_jax.model.architecture import MLP
from bert_jax.model.context import Context
from bert_jax.model.module import BertModule, Hidden


class Mlp(BertModule):
    slot: ClassVar = MLP
    index: int = 0  # of its layer, from 0

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> Hidden:
        wide = self.dense("expand", self.arch.intermediate_size, ("hidden", "mlp"))(x)
        wide = self.activate(nn.with_logical_constraint(wide, ("batch", None, "mlp")))
        return self.dense("contract", self.arch.hidden_size, ("mlp", "hidden"))(wide)
