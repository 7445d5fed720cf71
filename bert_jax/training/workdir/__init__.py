"""A run's folder: its record, its metrics, the steps that it keeps, and the ways to go on."""

from bert_jax.training.workdir.folder import Workdir

__all__ = ["Workdir"]
