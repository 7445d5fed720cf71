"""What a task's head reads: any of the encoder's layers, through a BiLSTM or not."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from bert_jax.errors import InputError
from bert_jax.model.dropout import Dropout, RowKeys
from bert_jax.model.layers import Block, constrain_hidden

Features = Float[Array, "b s k width"]  # H wide, or 2H with a twin
_LSTM_LAYERS = 2


@dataclasses.dataclass(frozen=True)
class Readout:
    """The `readout` section of a config, as the modules take it. The default is plain BERT."""

    layers: tuple[int, ...] = (-1,)
    weighted_sum: bool = False
    bilstm_size: int = 0
    twin: bool = False

    @classmethod
    def from_config(cls, readout: ConfigDict, num_layers: int) -> Self:
        count = num_layers + 1
        if wrong := [number for number in readout.layers if number not in range(-count, count)]:
            raise InputError(
                f"readout.layers has {wrong[0]}, but the layers run from 0 (the embeddings) to "
                f"{num_layers}, or back from -1."
            )
        return cls(
            layers=tuple(number % count - count for number in readout.layers),
            weighted_sum=readout.weighted_sum,
            bilstm_size=readout.bilstm_size if readout.bilstm else 0,
            twin=readout.twin is not None,
        )


class Reader(Block):
    readout: Readout = Readout()

    @nn.compact
    def __call__(
        self, features: Features, mask: Int[Array, "b s"], dropout_keys: RowKeys | None = None
    ) -> Float[Array, "b s width"]:
        if self.readout.weighted_sum:
            # As in ELMo: shares that add up to 1, times one scale. Neither name gets weight decay.
            shares = nn.softmax(self.param("bias", nn.initializers.zeros, (features.shape[2],)))
            scale = self.param("scale", nn.initializers.ones, (1,))
            x = (features * (scale * shares)[:, None]).sum(axis=2)
        else:
            x = features.reshape(*features.shape[:2], -1)
        for index in range(_LSTM_LAYERS if self.readout.bilstm_size else 0):
            x = Dropout(self.arch.dropout, name=f"dropout_{index}")(x, dropout_keys)
            lstm = BiLSTM(self.arch, self.dtype, self.readout.bilstm_size, name=f"bilstm_{index}")
            x = constrain_hidden(lstm(x, mask))
        return x


class BiLSTM(Block):
    """One layer. Flax's own cannot start afresh at each example of a packed row."""

    size: int = 384

    @nn.compact
    def __call__(
        self, x: Float[Array, "b s i"], mask: Int[Array, "b s"]
    ) -> Float[Array, "b s two_u"]:
        init, u = nn.initializers.glorot_uniform(batch_axis=0), self.size
        kernel = self.param("kernel", init, (2, x.shape[-1], 4 * u)).astype(self.dtype)
        recurrent = self.param("recurrent", init, (2, u, 4 * u)).astype(self.dtype)
        bias = self.param("bias", nn.initializers.zeros, (2, 4 * u))

        def step(state: tuple[Array, Array], given: tuple[Array, Array]) -> tuple[tuple, Array]:
            from_input, goes_on = given
            cell, hidden = (jnp.where(goes_on[..., None], part, 0) for part in state)
            gates = from_input + jnp.einsum("zbu,zug->zbg", hidden.astype(self.dtype), recurrent)
            write, forget, candidate, show = jnp.split(gates, 4, axis=-1)
            # The 1 makes a new LSTM remember by default.
            cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(write) * jnp.tanh(candidate)
            hidden = nn.sigmoid(show) * jnp.tanh(cell)
            return (cell, hidden), hidden

        # Both directions in one loop over time, with the inputs' products taken out of it.
        by_time = x.astype(self.dtype).swapaxes(0, 1)
        from_input = jnp.stack([by_time @ kernel[0], (by_time @ kernel[1])[::-1]], axis=1)
        example = jnp.stack([mask.T, mask.T[::-1]], axis=1)
        zeros = jnp.zeros((2, len(x), u), jnp.float32)
        given = (from_input + bias[:, None], example == jnp.roll(example, 1, axis=0))
        _, hidden = jax.lax.scan(step, (zeros, zeros), given)
        both = jnp.concatenate([hidden[:, 0], hidden[::-1, 1]], axis=-1)
        return both.swapaxes(0, 1).astype(self.dtype)
