"""What a task's head reads in place of the last layer: the paper's feature-based approach."""

from bert_jax.model.readout.readout import ENCODER_PARTS, Readout

__all__ = ["ENCODER_PARTS", "Readout"]
