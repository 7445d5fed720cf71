"""A file for each released family. `export` takes the first that can express a model."""

from bert_jax.checkpoints.families import bert, distilbert, electra, gpt, modernbert, roberta
from bert_jax.checkpoints.families.family import FAMILIES, Family

__all__ = ["FAMILIES", "Family", "bert", "distilbert", "electra", "gpt", "modernbert", "roberta"]
