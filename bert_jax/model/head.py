"""The base classes of the heads, which sit on top of the encoder, and what they read."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from bert_jax.errors import InputError
from bert_jax.model.architecture import Architecture
from bert_jax.model.context import Context
from bert_jax.model.dropout import Dropout
from bert_jax.model.inputs import Inputs
from bert_jax.model.module import BertModule, Hidden
from bert_jax.model.pooling import pool
from bert_jax.model.weights import declared

T = TypeVar("T", bound="Head")
HEADS: dict[str, type["Head"]] = {}  # by the name of their weights and of their logits


class Encoded(NamedTuple):
    """An encoded batch, as the heads get it."""

    inputs: Inputs
    context: Context
    token_table: Float[Array, "v h"]
    sequence: Hidden  # the last layer's output
    features: Float[Array, "b s width"]  # for a task's head: the same, or the readout's vectors
    pooling: str  # how the pooler makes one vector of an example's
    pooled: Float[Array, "b *e h"] | None = None  # the pooler's output, once it has run

    def pool(self) -> Float[Array, "b *e width"]:
        """One vector for each example: by default that of its [CLS]."""
        if self.context.output_positions is not None:  # The last layer computed no others.
            return self.features
        return pool(self.features, self.inputs.mask, self.inputs.cls_positions, self.pooling)


class Head(BertModule):
    """A module that turns an encoded batch into logits."""

    per_example: ClassVar[bool] = False  # Otherwise it has outputs for each token.
    reads_pooled: ClassVar[bool] = False  # whether the pooled vector is all that it reads
    has_labels: ClassVar[bool] = False  # whether it has an output for each of a task's labels

    @classmethod
    def for_model(cls, model: Any, name: str) -> Self:
        """A new head, as a submodule of a `Bert`."""
        return cls(model.arch, model.dtype, name=name)

    @classmethod
    def needs_pooler(cls, arch: Architecture) -> bool:
        return False

    @classmethod
    def is_implied_by(cls, arch: Architecture) -> bool:
        """Whether a saved model has this head although it holds no weights for it."""
        return False

    def read(self, encoded: Encoded) -> Any:
        """The head's outputs for a batch."""
        raise NotImplementedError


def register_head(name: str) -> Callable[[type[T]], type[T]]:
    """Lets `Bert.heads` name a class. A subclass that is registered later takes over the name."""

    def decorate(cls: type[T]) -> type[T]:
        HEADS[name] = cls
        return cls

    return decorate


def with_pooler(head: str, arch: Architecture) -> tuple[str, ...]:
    """The head's name, after the pooler's if the head needs it."""
    return ("pooler", head) if HEADS[head].needs_pooler(arch) else (head,)


class OutputLayer(BertModule):
    """The linear layer from a head's input to its logits, in float32. A task may bring its own."""

    outputs: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "... i"]) -> Float[Array, "... outputs"]:
        normal = nn.initializers.truncated_normal(self.arch.init_scale)
        init = declared(normal, (None, None), input_axes=1)
        logits = x.astype(jnp.float32) @ self.param("kernel", init, (x.shape[-1], self.outputs))
        if not self.arch.has_output_bias(self.path[-1] if self.path else None):
            return logits
        bias = self.param("bias", nn.initializers.zeros, (self.outputs,))
        return logits + bias.reshape(*[1] * (x.ndim - 1), -1)


class LinearHead(Head):
    """A head that is one output layer, on the pooled vector or on every token's."""

    outputs: ClassVar[int]  # unless it has labels
    has_dropout: ClassVar[bool] = False
    num_labels: int = 0
    output_layer: Callable[..., nn.Module] = OutputLayer

    @classmethod
    def for_model(cls, model: Any, name: str) -> Self:
        return cls(model.arch, model.dtype, model.num_labels, model.output_layer, name=name)

    @classmethod
    def needs_pooler(cls, arch: Architecture) -> bool:
        return cls.reads_pooled or arch.pooler == "normed"

    def read(self, encoded: Encoded) -> Float[Array, "b ... outputs"]:
        if (x := encoded.pooled if self.reads_pooled else encoded.features) is None:
            raise InputError(f"The {self.name} head reads the pooler; add 'pooler' to heads.")
        if self.has_dropout:
            dropout = Dropout(self.arch.dropout, parent=self.parent, name=f"{self.name}_dropout")
            x = dropout(x, encoded.inputs.dropout_keys)
        outputs = self.num_labels if self.has_labels else self.outputs
        # With the head's own scope, the layer's weights are named NAME/kernel and NAME/bias.
        return self.output_layer(self.arch, self.dtype, outputs, parent=self.scope)(x)
