"""The Transformer layer, and the stack of them."""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn

from bert_jax.config.registry import Part
from bert_jax.model.architecture import LAYER, Architecture
from bert_jax.model.attention import Attention, Probabilities
from bert_jax.model.context import Context
from bert_jax.model.dropout import Dropout
from bert_jax.model.mlp import Mlp
from bert_jax.model.module import BertModule, Hidden, constrain_hidden
from bert_jax.model.weights import describe, matmul_flops


class EncoderLayer(BertModule):
    """Attention, then the MLP, each with dropout, a residual and LayerNorm."""

    slot: ClassVar = LAYER
    index: int = 0  # from 0

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> tuple[Hidden, Probabilities | None]:
        attended, probabilities = self.attention()(x, context)
        x = self.add_and_norm("attention", x, attended, context)
        x = self.add_and_norm("feed_forward", x, self.mlp()(x, context), context)
        return x, probabilities

    def attention(self) -> Attention:
        """A new sublayer of the kind that `model.attention` names."""
        kind = self.arch.attention or Attention
        return kind(self.arch, self.dtype, self.index, name="attention")

    def mlp(self) -> Mlp:
        """A new sublayer of the kind that `model.mlp` names."""
        kind = self.arch.mlp or Mlp
        return kind(self.arch, self.dtype, self.index, name="feed_forward")

    def add_and_norm(self, name: str, x: Hidden, update: Hidden, context: Context) -> Hidden:
        update = Dropout(self.arch.dropout, name=f"{name}_dropout")(update, context.dropout_keys)
        return constrain_hidden(self.norm(f"{name}_norm")(x + update))


class Encoder(BertModule):
    remat: bool = False

    @nn.compact
    def __call__(
        self, x: Hidden, context: Context
    ) -> tuple[tuple[Hidden, ...], tuple[Probabilities | None, ...]]:
        """The input and each layer's output, and each layer's attention probabilities."""
        part = self.arch.layer or Part("bert", EncoderLayer)
        kind = nn.remat(part.cls) if self.remat else part.cls
        layers, attentions = [x], []
        for index in range(self.arch.num_layers):
            layer = kind(
                self.arch, self.dtype, index, **dict(part.arguments), name=f"layer_{index}"
            )
            x, probabilities = layer(x, context)
            layers.append(x)
            attentions.append(probabilities)
        return tuple(layers), tuple(attentions)


def encoder_flops(arch: Architecture, length: int) -> int:
    """Of one sequence's forward pass: every kernel, and attention's scores and values."""
    return length * (_kernel_flops(arch) + arch.num_layers * 4 * length * arch.hidden_size)


@functools.lru_cache(maxsize=32)
def _kernel_flops(arch: Architecture) -> int:
    def init() -> dict:
        x = jnp.zeros((1, 1, arch.hidden_size))
        context = Context.of(jnp.ones(x.shape[:2], jnp.int32))
        return Encoder(arch, parent=None).init(jax.random.key(0), x, context)["params"]

    return matmul_flops(describe(init))
