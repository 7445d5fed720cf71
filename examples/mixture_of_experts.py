"""A layer with its own loss: a mixture of experts (Shazeer et al., 2017, arXiv:1701.06538).

A router sends each token to a few of several MLPs. Switch Transformer's loss (Fedus et al., 2021,
arXiv:2101.03961) keeps their load even. It is taken within each example, so that it does not
depend on what else is in the batch.

To stay short, this computes every expert for every token and zeroes those that were not chosen.
So it learns as a sparse layer that drops no token would, at the cost of a dense one.

    bert-jax pretrain --config=mixture_of_experts.py --config.data.path=CORPUS --workdir=RUN
"""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from bert_jax import InputError
from bert_jax.config import COUNT, NON_NEGATIVE, Scope
from bert_jax.configs import pretrain
from bert_jax.model import Context, Hidden
from bert_jax.parts import Mlp, key, register


@register("experts")
class Experts(Mlp):
    count: int = key(4, COUNT, "Experts in a layer. Each is model.intermediate_size wide.")
    active: int = key(2, COUNT, "Experts for each token.")
    balance_weight: float = key(0.01, NON_NEGATIVE, "Of the balance loss.", scope=Scope.RUN)

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> Hidden:
        gates = self.route(x, context).astype(self.dtype)
        # mesh.tensor splits the axis "experts", so each device holds whole experts.
        widths = (self.count, self.arch.intermediate_size)
        units = self.activate(self.dense("expand", widths, ("hidden", "experts", None))(x))
        contract = self.dense("contract", self.arch.hidden_size, ("experts", None, "hidden"))
        return contract(units * gates[..., None])

    def route(self, x: Hidden, context: Context) -> Float[Array, "b s experts"]:
        """The router's probability for each chosen expert, and 0 for the others."""
        if self.active > self.count:
            raise InputError("model.experts.active must not exceed model.experts.count.")
        logits = self.dense("router", self.count, ("hidden", None))(x).astype(jnp.float32)
        probabilities = nn.softmax(logits)
        chosen = nn.one_hot(jax.lax.top_k(probabilities, self.active)[1], self.count).sum(axis=-2)

        # Each expert's share of the choices in a token's example. The loss is 1 if they are even.
        together = context.example_ids[:, :, None] == context.example_ids[:, None, :]
        load = together @ chosen / (self.active * together.sum(axis=-1, keepdims=True))
        balance = self.count * (load * probabilities).sum(axis=-1)
        self.add_loss("balance", balance, context, weight=self.balance_weight)
        self.add_metric("busiest_share", load.max(axis=-1), context)
        return probabilities * chosen


def get_config(variant: str = "demo") -> ConfigDict:
    config = pretrain.get_config(variant)
    config.model.mlp = "experts"
    return config
