"""The twin: an encoder of the opposite direction, whose layers a head reads too, as in ELMo."""

import dataclasses

from bert_jax.config.kinds import MODEL
from bert_jax.config.schema import FINETUNING, Scope, key, settings
from bert_jax.model.architecture import Architecture
from bert_jax.model.readout.readout import SIDE_ENCODERS

OPPOSITE = {"left_to_right": "right_to_left", "right_to_left": "left_to_right"}


@settings("readout", Scope.RESUMABLE, read_in=FINETUNING)
class TwinSettings:
    twin: str | None = key(
        None, MODEL, "A model of the opposite direction, whose layers are read too."
    )


def twin_architecture(arch: Architecture) -> Architecture:
    return dataclasses.replace(arch, direction=OPPOSITE[arch.direction])


SIDE_ENCODERS["twin"] = twin_architecture
