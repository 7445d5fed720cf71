"""What a task's head reads: any of the encoder's layers, through a BiLSTM or not."""

import dataclasses
from typing import Self

from flax import linen as nn
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from bert_jax.model.architecture import Architecture
from bert_jax.model.bilstm import BiLSTM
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
    def from_config(cls, readout: ConfigDict, arch: Architecture) -> Self:
        arch.check_layers(readout.layers, "readout.layers")
        count = arch.num_layers + 1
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
