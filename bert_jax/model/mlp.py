"""The feed-forward sublayer."""

from typing import ClassVar

from flax import linen as nn
from jaxtyping import Array

from bert_jax.model.architecture import MLP
from bert_jax.model.context import Context
from bert_jax.model.module import BertModule, Hidden


class Mlp(BertModule):
    slot: ClassVar = MLP
    index: int = 0  # of its layer, from 0

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> Hidden:
        def widened(name: str) -> Array:
            wide = self.dense(name, self.arch.intermediate_size, ("hidden", "mlp"))(x)
            return nn.with_logical_constraint(wide, ("batch", None, "mlp"))

        wide = self.activate(widened("expand"))
        if self.arch.gated_mlp:
            wide *= widened("gate")
        return self.dense("contract", self.arch.hidden_size, ("mlp", "hidden"))(wide)
