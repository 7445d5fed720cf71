"""What a task's head reads in place of the last layer: the paper's feature-based approach."""

from bert_jax.model.readout import twin  # noqa: F401  (It registers itself.)
from bert_jax.model.readout.readout import SIDE_ENCODERS, Readout

ENCODER_PARTS = ("embeddings", "encoder", *SIDE_ENCODERS)  # the params below the readout and heads

__all__ = ["ENCODER_PARTS", "Readout"]
