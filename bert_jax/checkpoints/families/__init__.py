"""A file for each released family. `export` takes the first that can express a model."""

# ruff: noqa: F401, I001
from bert_jax.checkpoints.families.family import FAMILIES, Family
from bert_jax.checkpoints.families import bert
from bert_jax.checkpoints.families import distilbert
from bert_jax.checkpoints.families import electra
from bert_jax.checkpoints.families import gpt
from bert_jax.checkpoints.families import modernbert
from bert_jax.checkpoints.families import roberta
from bert_jax.checkpoints.families import mpnet
from bert_jax.checkpoints.families import albert
from bert_jax.checkpoints.families import deberta
from bert_jax.checkpoints.families import llama
from bert_jax.checkpoints.families import eurobert
from bert_jax.checkpoints.families import ultrabert
