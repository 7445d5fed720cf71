"""What a task's head reads: any of the encoder's layers, through a BiLSTM or not."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from bert_jax.config.kinds import COUNT, INTEGER, SWITCH, tuple_of
from bert_jax.config.registry import read
from bert_jax.config.schema import FINETUNING, Scope, key, settings
from bert_jax.errors import InputError
from bert_jax.model.architecture import Architecture
from bert_jax.model.dropout import Dropout, RowKeys
from bert_jax.model.inputs import Inputs
from bert_jax.model.module import BertModule, Hidden, constrain_hidden
from bert_jax.model.readout.bilstm import BiLSTM

Features = Float[Array, "b s k width"]  # H wide for each encoder
_LSTM_LAYERS = 2
# The encoders that may run beside the model's own, each with a function from the model's
# architecture to its own. A name is that of its weights, its `readout` key and its `Readout` field.
SIDE_ENCODERS: dict[str, Callable[[Architecture], Architecture]] = {}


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
            **{name: readout.get(name) is not None for name in SIDE_ENCODERS},
        )

    def side_encoders(self, arch: Architecture) -> dict[str, Architecture]:
        """The other encoders whose layers are read, by the name of their weights."""
        return {name: derive(arch) for name, derive in SIDE_ENCODERS.items() if getattr(self, name)}

    def read(
        self, bert: Any, inputs: Inputs, layers: tuple[Hidden, ...]
    ) -> Float[Array, "b s width"]:
        """The vectors for a task's head. `bert` is being called, and has computed `layers`."""
        if (features := inputs.features) is None:
            sides = self.side_encoders(bert.arch).items()
            encoders = [layers, *(_side_layers(bert, name, arch, inputs) for name, arch in sides)]
            chosen = [jnp.stack([outputs[n] for n in self.layers], axis=2) for outputs in encoders]
            features = jnp.concatenate(chosen, axis=-1)
        reader = Reader(bert.arch, bert.dtype, self, name="readout")
        return reader(features, inputs.mask, inputs.dropout_keys)


def _side_layers(bert: Any, name: str, arch: Architecture, inputs: Inputs) -> tuple[Hidden, ...]:
    """The layers' outputs of a new encoder, which reads the same text."""
    if not inputs.has_token_ids:
        raise InputError(f"A model with a {name} needs token_ids, and not only input_embeddings.")
    side = bert.clone(arch=arch, heads=(), readout=Readout(), parent=bert, name=name)
    text = (inputs.token_ids, inputs.segment_ids, inputs.mask)
    return side(*text, position_ids=inputs.position_ids, dropout_keys=inputs.dropout_keys).layers


class Reader(BertModule):
    """Joins the chosen layers into one vector for each token, and runs any BiLSTM over those."""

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
