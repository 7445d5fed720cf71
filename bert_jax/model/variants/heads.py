"""The pooler and the MLM head, in the forms that other families give them."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jaxtyping import Array, Float

from bert_jax.model.architecture import MLM_HEAD, Architecture
from bert_jax.model.bert import BertMaskedWordHead, BertPooler, word_logits
from bert_jax.model.dense import Dense
from bert_jax.model.head import HEADS, Encoded, register_head
from bert_jax.model.module import default_part
from bert_jax.model.weights import declared


@register_head("pooler")
class Pooler(BertPooler):
    """The pooler that `model.pooler` names."""

    @classmethod
    def is_implied_by(cls, arch: Architecture) -> bool:
        return arch.pooler == "none"

    def read(self, encoded: Encoded) -> Encoded:
        if self.arch.pooling == "late":  # The mean of the tokens' logits, as the head is linear.
            pooled = encoded._replace(features=self(encoded.features), pooling="mean").pool()
            encoded = encoded._replace(pooled=pooled)
        else:
            encoded = super().read(encoded)
        if self.arch.pooler == "normed":  # In ModernBERT, the heads for tokens read through it too.
            return encoded._replace(features=self(encoded.features))
        return encoded

    @nn.compact
    def __call__(self, x: Float[Array, "... h"]) -> Float[Array, "... h"]:
        if (kind := self.arch.pooler) == "none":
            return x
        if kind == "tanh" and not self.arch.pooler_bias:
            return super().__call__(x)
        arch, has_bias = self.arch, self.arch.bias or self.arch.pooler_bias
        shape = (arch.hidden_size,), ("hidden", None)
        x = Dense(*shape, arch.dense_init_scale, self.dtype, has_bias, name="dense")(x)
        if kind == "tanh":
            return jnp.tanh(x)
        return self.norm("norm")(self.activate(x)) if kind == "normed" else self.activate(x, kind)


@struct.dataclass
class DeferredLogits:
    """The MLM head's result before its last matmul, for a loss that takes a chunk at a time."""

    vectors: Float[Array, "b p h"]
    table: Float[Array, "v h"]
    bias: Float[Array, "*v"]
    chunks: int = struct.field(pytree_node=False)

    def of(self, vectors: Float[Array, "b c h"]) -> Float[Array, "b c v"]:
        return word_logits(vectors, self.table.astype(vectors.dtype), self.bias)


@default_part
@register_head("mlm")
class MaskedWordHead(BertMaskedWordHead):
    """The MLM head, with the switches for its layer, its table, its bias and its position."""

    slot: ClassVar = MLM_HEAD
    loss_chunks: int = 1

    @classmethod
    def for_model(cls, model: Any, name: str) -> Self:
        return (model.arch.mlm_head or cls)(model.arch, model.dtype, model.loss_chunks, name=name)

    @classmethod
    def is_implied_by(cls, arch: Architecture) -> bool:
        has_weights = arch.mlm_transform or arch.mlm_head or arch.has_output_bias("mlm")
        return arch.tied_mlm_head and not has_weights

    def read(self, encoded: Encoded) -> Float[Array, "b p v"]:
        if self.arch.is_shifted:  # An example's first token has none before it, and reads itself.
            x, is_first = encoded.sequence, encoded.context.positions[..., None] == 0
            encoded = encoded._replace(sequence=jnp.where(is_first, x, jnp.roll(x, 1, axis=1)))
        return super().read(encoded)

    def transform(self, x: Float[Array, "b p h"]) -> Float[Array, "b p h"]:
        return super().transform(x) if self.arch.mlm_transform else x

    def logits(self, x: Float[Array, "b p h"], table: Float[Array, "v h"]) -> Any:
        if not self.arch.tied_mlm_head:
            normal = nn.initializers.truncated_normal(self.arch.init_scale)
            own = self.param("table", declared(normal, ("vocab", "hidden")), table.shape)
            table = own.astype(table.dtype)
        if self.loss_chunks == 1:
            return super().logits(x, table)
        # The chunks' gradients of the table add up in its type, which must be float32.
        return DeferredLogits(x, table.astype(jnp.float32), self.word_bias(), self.loss_chunks)

    def word_bias(self) -> Float[Array, "*v"]:
        return super().word_bias() if self.arch.has_output_bias("mlm") else jnp.zeros(())


def predict_words(
    arch: Architecture,
    params: Mapping[str, Any],
    vectors: Float[Array, "b p h"],
    dtype: Any = jnp.float32,
) -> Float[Array, "b p v"]:
    """The logits that a model's MLM head gives for any vectors. `params` are the model's."""
    head: Any = (arch.mlm_head or HEADS["mlm"])(arch, dtype, parent=None)
    return head.apply({"params": params.get("mlm", {})}, vectors, params["embeddings"]["tokens"])
