"""The MLP with a gate, and the layer with its norms before the sublayers."""

from typing import ClassVar

from flax import linen as nn
from jaxtyping import Array, Float

from bert_jax.model.architecture import LAYER, MLP
from bert_jax.model.context import Context
from bert_jax.model.dropout import Dropout
from bert_jax.model.module import Hidden, Probabilities, constrain_hidden, default_part
from bert_jax.model.pooling import pick
from bert_jax.model.transformer import BertLayer, BertMlp


@default_part
class Mlp(BertMlp):
    slot: ClassVar = MLP

    def hidden_units(self, x: Hidden) -> Float[Array, "b s f"]:
        units = super().hidden_units(x)
        return units * self.widen("gate", x) if self.arch.gated_mlp else units


@default_part
class EncoderLayer(BertLayer):
    slot: ClassVar = LAYER

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> tuple[Hidden, Probabilities | None]:
        """With `context.output_positions`, the MLP runs only there and the output has no others."""
        if not self.arch.pre_norm and context.output_positions is None:
            return super().__call__(x, context)
        attended, probabilities = self.attention()(self.input_of("attention", x), context)
        if (positions := context.output_positions) is not None:
            x, attended = pick(x, positions), pick(attended, positions)
        x = self.add_and_norm("attention", x, attended, context)
        update = self.mlp()(self.input_of("feed_forward", x), context)
        return self.add_and_norm("feed_forward", x, update, context), probabilities

    def input_of(self, name: str, x: Hidden) -> Hidden:
        """A sublayer's input: x, which is normed first with `model.pre_norm`."""
        if not self.arch.pre_norm:
            return x
        is_normed_already = name == "attention" and self.arch.embedding_norm and self.index == 0
        return x if is_normed_already else self.norm(f"{name}_norm")(x)

    def add_and_norm(self, name: str, x: Hidden, update: Hidden, context: Context) -> Hidden:
        if not self.arch.pre_norm and context.output_positions is None:
            return super().add_and_norm(name, x, update, context)
        dropout = Dropout(self.arch.dropout, name=f"{name}_dropout")
        x += dropout(update, context.dropout_keys, context.output_positions)
        return constrain_hidden(x if self.arch.pre_norm else self.norm(f"{name}_norm")(x))
