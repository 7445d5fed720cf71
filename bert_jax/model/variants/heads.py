"""The pooler and the MLM head, in the forms that other families give them."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from bert_jax.model.architecture import Architecture
from bert_jax.model.bert import BertMaskedWordHead, BertPooler
from bert_jax.model.head import Encoded, register_head


@register_head("pooler")
class Pooler(BertPooler):
    """The pooler that `model.pooler` names."""

    @classmethod
    def is_implied_by(cls, arch: Architecture) -> bool:
        return arch.pooler == "none"

    def read(self, encoded: Encoded) -> Encoded:
        encoded = super().read(encoded)
        if self.arch.pooler == "normed":  # In ModernBERT, the heads for tokens read through it too.
            return encoded._replace(features=self(encoded.features))
        return encoded

    @nn.compact
    def __call__(self, x: Float[Array, "... h"]) -> Float[Array, "... h"]:
        if (kind := self.arch.pooler) == "tanh":
            return super().__call__(x)
        if kind == "none":
            return x
        x = self.dense("dense", self.arch.hidden_size, ("hidden", None))(x)
        return self.norm("norm")(self.activate(x)) if kind == "normed" else self.activate(x, kind)


@register_head("mlm")
class MaskedWordHead(BertMaskedWordHead):
    """The MLM head, with `model.mlm_transform` and `model.output_bias`."""

    @classmethod
    def is_implied_by(cls, arch: Architecture) -> bool:
        return not (arch.mlm_transform or arch.output_bias)

    def transform(self, x: Float[Array, "b p h"]) -> Float[Array, "b p h"]:
        return super().transform(x) if self.arch.mlm_transform else x

    def word_bias(self) -> Float[Array, "*v"]:
        return super().word_bias() if self.arch.output_bias else jnp.zeros(())
