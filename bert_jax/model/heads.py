"""What sits on top of the encoder. Logits are float32."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from bert_jax.model.layers import Block, Hidden, constrain_hidden


def pick(x: Hidden, positions: Int[Array, "b p"]) -> Float[Array, "b p h"]:
    """Each row's vectors at its positions. A product, because TPUs gather and scatter slowly."""
    chosen = nn.one_hot(positions, x.shape[1], dtype=x.dtype)
    return constrain_hidden(jnp.einsum("bps,bsh->bph", chosen, x))


class Pooler(Block):
    @nn.compact
    def __call__(self, cls: Float[Array, "... i"]) -> Float[Array, "... h"]:
        dense = self.dense("dense", "...i,ih->...h", cls.shape[-1], self.arch.hidden_size)
        return jnp.tanh(dense(cls))


class MaskedWordHead(Block):
    """Scores every word of the vocabulary against the token table itself."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "b p h"], table: Float[Array, "v h"]
    ) -> Float[Array, "b p v"]:
        h = self.arch.hidden_size
        x = self.norm("norm")(self.activate(self.dense("dense", "bpi,ih->bph", h, h)(x)))
        logits = jnp.einsum(
            "bph,vh->bpv",
            constrain_hidden(x),
            table.astype(self.dtype),
            preferred_element_type=jnp.float32,
        )
        logits += self.param("bias", nn.initializers.zeros, (self.arch.vocab_size,))
        return nn.with_logical_constraint(logits, ("batch", None, "vocab"))


def output_layer(name: str, outputs: int, init_scale: float) -> nn.Dense:
    init = nn.initializers.truncated_normal(init_scale)
    return nn.Dense(outputs, dtype=jnp.float32, kernel_init=init, name=name)
