"""From raw text to a prepared corpus."""

from bert_jax.data.prepare.pipeline import prepare

__all__ = ["prepare"]
