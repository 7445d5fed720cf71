"""What a task's head reads: any of the encoder's layers, through a BiLSTM or not."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from bert_jax.config.kinds import COUNT, INTEGER, MODEL, SWITCH, tuple_of
from bert_jax.config.registry import read
from bert_jax.config.schema import FINETUNING, Scope, key, settings
from bert_jax.model.architecture import Architecture
from bert_jax.model.dropout import Dropout, RowKeys
from bert_jax.model.inputs import Inputs
from bert_jax.model.module import BertModule, Hidden, constrain_hidden
from bert_jax.model.readout.bilstm import BiLSTM

Features = Float[Array, "b s k width"]  # H wide, or 2H with a twin
_LSTM_LAYERS = 2
ENCODER_PARTS = ("embeddings", "encoder", "twin")  # of the params, below the readout and the heads


@settings("readout", Scope.STATE, read_in=FINETUNING)
class ReadoutSettings:
    layers: tuple[int, ...] = key(
        (-1,),
        tuple_of(INTEGER, "layer numbers"),
        "The layers that a task's head reads. 0 is the embeddings, and -1 the last.",
    )
    weighted_sum: bool = key(False, SWITCH, "Learn a sum of them, instead of concatenating.")
    bilstm: bool = key(False, SWITCH, "Put a new two-layer BiLSTM under the head.")
    bilstm_size: int = key(384, COUNT, "Its width in each direction.")
    frozen: bool = key(False, SWITCH, "Leave the encoder as it is, and run it only once.")
    twin: str | None = key(
        None,
        MODEL,
        "A model of the opposite direction, whose layers are read too.",
        scope=Scope.RESUMABLE,
    )


@dataclasses.dataclass(frozen=True)
class Readout:
    """The `readout` section of a config, as the modules take it. The default is plain BERT."""

    layers: tuple[int, ...] = (-1,)
    weighted_sum: bool = False
    bilstm_size: int = 0
    twin: bool = False

    @classmethod
    def from_config(cls, readout: ConfigDict, arch: Architecture) -> Self:
        stated, count = read(ReadoutSettings, {"readout": readout}), arch.num_layers + 1
        arch.check_layers(stated.layers, "readout.layers")
        return cls(
            layers=tuple(number % count - count for number in stated.layers),
            weighted_sum=stated.weighted_sum,
            bilstm_size=stated.bilstm_size if stated.bilstm else 0,
            twin=stated.twin is not None,
        )

    def read(
        self, bert: Any, inputs: Inputs, layers: tuple[Hidden, ...]
    ) -> Float[Array, "b s width"]:
        """The vectors for a task's head. `bert` is being called, and has computed `layers`."""
        if (features := inputs.features) is None:
            features = jnp.stack([layers[number] for number in self.layers], axis=2)
            if self.twin:
                twin = bert.clone(
                    arch=bert.arch.reversed(), heads=(), readout=Readout(), parent=bert, name="twin"
                )
                theirs = twin(
                    *inputs[:3], position_ids=inputs.position_ids, dropout_keys=inputs.dropout_keys
                ).layers
                features = jnp.concatenate(
                    [features, jnp.stack([theirs[n] for n in self.layers], axis=2)], axis=-1
                )
        reader = Reader(bert.arch, bert.dtype, self, name="readout")
        return reader(features, inputs.mask, inputs.dropout_keys)


class Reader(BertModule):
    readout: Readout = Readout()

    @nn.compact
    def __call__(
        self, features: Features, mask: Int[Array, "b s"], dropout_keys: RowKeys | None = None
    ) -> Float[Array, "b s width"]:
        if self.readout.weighted_sum:
            # As in ELMo: a softmax over the layers, times one scale.
            mixture = nn.softmax(self.param("bias", nn.initializers.zeros, (features.shape[2],)))
            scale = self.param("scale", nn.initializers.ones, (1,))
            x = (features * (scale * mixture)[:, None]).sum(axis=2)
        else:
            x = features.reshape(*features.shape[:2], -1)
        for index in range(_LSTM_LAYERS if self.readout.bilstm_size else 0):
            x = Dropout(self.arch.dropout, name=f"dropout_{index}")(x, dropout_keys)
            lstm = BiLSTM(self.arch, self.dtype, self.readout.bilstm_size, name=f"bilstm_{index}")
            x = constrain_hidden(lstm(x, mask))
        return x
