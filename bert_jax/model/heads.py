"""What sits on top of the encoder. Logits are float32."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from bert_jax.model.architecture import Architecture
from bert_jax.model.module import BertModule, Hidden, constrain_hidden
from bert_jax.model.weights import declared

_LONGEST_ONE_HOT = 1024  # Beyond this, its [p, s] array costs more than a gather does.


class LinearHead(NamedTuple):
    reads_pooler: bool  # Otherwise it reads every token.
    outputs: int | None  # None: one for each label
    dropout: bool


LINEAR_HEADS = {
    "nsp": LinearHead(reads_pooler=True, outputs=2, dropout=False),
    "classifier": LinearHead(reads_pooler=True, outputs=None, dropout=True),
    "choice": LinearHead(reads_pooler=True, outputs=1, dropout=True),
    "tagger": LinearHead(reads_pooler=False, outputs=None, dropout=True),
    "span": LinearHead(reads_pooler=False, outputs=2, dropout=False),
}
HEADS = ("pooler", "mlm", *LINEAR_HEADS, "replaced", "embed")
READ_THE_POOLER = tuple(name for name, head in LINEAR_HEADS.items() if head.reads_pooler)
FOR_EACH_EXAMPLE = (*READ_THE_POOLER, "embed")  # The others have outputs for each token.
WITH_LABELS = tuple(name for name, head in LINEAR_HEADS.items() if head.outputs is None)


def with_pooler(head: str, arch: Architecture) -> tuple[str, ...]:
    """A head, and the pooler if the head reads through it."""
    reads_it = head in READ_THE_POOLER or (head in LINEAR_HEADS and arch.pooler == "normed")
    return ("pooler", head) if reads_it else (head,)


def weightless_heads(arch: Architecture) -> tuple[str, ...]:
    """Those that any model of this architecture has."""
    return ("pooler", "mlm") if arch.pooler == "none" else ()


def pick(x: Hidden, positions: Int[Array, "b p"]) -> Float[Array, "b p h"]:
    """Each row's vectors at its positions. A matmul, because TPUs gather and scatter slowly."""
    if x.shape[1] > _LONGEST_ONE_HOT:
        return constrain_hidden(jnp.take_along_axis(x, positions[..., None], axis=1))
    chosen = nn.one_hot(positions, x.shape[1], dtype=x.dtype)
    return constrain_hidden(jnp.einsum("bps,bsh->bph", chosen, x))


class Pooler(BertModule):
    @nn.compact
    def __call__(self, cls: Float[Array, "... i"]) -> Float[Array, "... h"]:
        if (kind := self.arch.pooler) == "none":
            return cls
        x = self.dense("dense", self.arch.hidden_size, ("hidden", None))(cls)
        if kind == "normed":
            return self.norm("norm")(self.activate(x))
        return jnp.tanh(x) if kind == "tanh" else self.activate(x, kind)


class MaskedWordHead(BertModule):
    """Scores every word of the vocabulary against the token table itself."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "b p h"], table: Float[Array, "v h"]
    ) -> Float[Array, "b p v"]:
        is_table_alone = self.arch.pooler == "none"
        if not is_table_alone:
            x = self.activate(self.dense("dense", table.shape[1], ("hidden", None))(x))
            x = self.norm("norm")(x)
        x, table = constrain_hidden(x), table.astype(self.dtype)
        logits = jnp.einsum("bph,vh->bpv", x, table, preferred_element_type=jnp.float32)
        if not is_table_alone:
            logits += self.param("bias", nn.initializers.zeros, (self.arch.vocab_size,))
        return nn.with_logical_constraint(logits, ("batch", None, "vocab"))


class ReplacedTokenHead(BertModule):
    """ELECTRA's discriminator: for each token, the logit that it was replaced."""

    @nn.compact
    def __call__(self, x: Hidden) -> Float[Array, "b s 1"]:
        x = self.activate(self.dense("dense", self.arch.hidden_size, ("hidden", None))(x))
        return OutputLayer(self.arch, self.dtype, name="logit")(x)


class OutputLayer(BertModule):
    """From a head's input to its logits. A task may bring its own."""

    outputs: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "... i"]) -> Float[Array, "... outputs"]:
        normal = nn.initializers.truncated_normal(self.arch.init_scale)
        init = declared(normal, (None, None), input_axes=1)
        kernel = self.param("kernel", init, (x.shape[-1], self.outputs))
        if self.arch.pooler == "none":
            return x.astype(jnp.float32) @ kernel
        bias = self.param("bias", nn.initializers.zeros, (self.outputs,))
        return x.astype(jnp.float32) @ kernel + bias.reshape(*[1] * (x.ndim - 1), -1)
