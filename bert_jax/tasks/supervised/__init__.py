"""Labelled tasks: what each must define, and a file for each kind."""

from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised

__all__ = ["Example", "Logits", "Setup", "Supervised"]
