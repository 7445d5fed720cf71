"""The Transformer layer, and the stack of them."""

from typing import ClassVar

from flax import linen as nn

from bert_jax.config.registry import Part
from bert_jax.model.architecture import LAYER
from bert_jax.model.attention import Attention, Probabilities
from bert_jax.model.context import Context
from bert_jax.model.dropout import Dropout
from bert_jax.model.heads import pick
from bert_jax.model.mlp import Mlp
from bert_jax.model.module import BertModule, Hidden, constrain_hidden


class EncoderLayer(BertModule):
    """Attention, then the MLP, each with dropout, a residual, and a norm after it or before."""

    slot: ClassVar = LAYER
    index: int = 0  # from 0

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> tuple[Hidden, Probabilities | None]:
        attended, probabilities = self.attention()(self.input_of("attention", x), context)
        if context.kept is not None:
            x, attended = pick(x, context.kept), pick(attended, context.kept)
        x = self.add_and_norm("attention", x, attended, context)
        update = self.mlp()(self.input_of("feed_forward", x), context)
        return self.add_and_norm("feed_forward", x, update, context), probabilities

    def attention(self) -> Attention:
        """A new sublayer of the kind that `model.attention` names."""
        kind = self.arch.attention or Attention
        return kind(self.arch, self.dtype, self.index, name="attention")

    def mlp(self) -> Mlp:
        """A new sublayer of the kind that `model.mlp` names."""
        kind = self.arch.mlp or Mlp
        return kind(self.arch, self.dtype, self.index, name="feed_forward")

    def input_of(self, name: str, x: Hidden) -> Hidden:
        # The first sublayer's input has just been through the embeddings' norm.
        is_first = (self.index, name) == (0, "attention") and self.arch.embedding_norm
        return self.norm(f"{name}_norm")(x) if self.arch.pre_norm and not is_first else x

    def add_and_norm(self, name: str, x: Hidden, update: Hidden, context: Context) -> Hidden:
        dropout = Dropout(self.arch.dropout, name=f"{name}_dropout")
        x += dropout(update, context.dropout_keys, context.kept)
        return constrain_hidden(x if self.arch.pre_norm else self.norm(f"{name}_norm")(x))


class Encoder(BertModule):
    remat: bool = False

    @nn.compact
    def __call__(
        self, x: Hidden, context: Context
    ) -> tuple[tuple[Hidden, ...], tuple[Probabilities | None, ...]]:
        """The input and each layer's output, and each layer's attention probabilities.

        With `context.kept`, the last output has only those positions.
        """
        inner = context.replace(kept=None)  # type: ignore[attr-defined]
        part = self.arch.layer or Part("bert", EncoderLayer)
        kind = nn.remat(part.cls) if self.remat else part.cls
        layers, attentions = [x], []
        for index in range(self.arch.num_layers):
            layer = kind(
                self.arch, self.dtype, index, **dict(part.arguments), name=f"layer_{index}"
            )
            x, probabilities = layer(x, context if index + 1 == self.arch.num_layers else inner)
            layers.append(x)
            attentions.append(probabilities)
        if self.arch.pre_norm:
            layers[-1] = constrain_hidden(self.norm("final_norm")(x))
        return tuple(layers), tuple(attentions)
