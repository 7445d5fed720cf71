"""All that a file of your own needs to add a part. docs/extending.md explains each kind."""

from bert_jax.checkpoints.families import Family
from bert_jax.checkpoints.families.bert import BertFamily
from bert_jax.config import key, register
from bert_jax.config.schedules import Decay
from bert_jax.data.batches import Batch, DeviceBatch
from bert_jax.data.inputs import build_input
from bert_jax.data.labelled.splits import Layout
from bert_jax.data.labelled.tables import read_table
from bert_jax.data.pretraining.pairs import Pairs
from bert_jax.data.pretraining.token_source import TokenSource
from bert_jax.data.randomness import Keys
from bert_jax.evaluation.probe import Probe
from bert_jax.model import (
    Attention,
    Embeddings,
    Encoder,
    EncoderLayer,
    MaskedWordHead,
    Mlp,
    OutputLayer,
)
from bert_jax.model.weights import matches
from bert_jax.tasks.losses import soft_label_losses
from bert_jax.tasks.objectives.masked_lm import MaskedLM, cross_entropy_sums
from bert_jax.tasks.objectives.objective import Sums
from bert_jax.tasks.objectives.pretraining_objective import PretrainingObjective
from bert_jax.tasks.objectives.row_mix import RowMix
from bert_jax.tasks.supervised.base import Example, Setup, Supervised
from bert_jax.tasks.supervised.choice import Swag
from bert_jax.tasks.supervised.classification import Classification, Label
from bert_jax.tasks.supervised.spans import Squad
from bert_jax.tasks.supervised.tagging import Tagging
from bert_jax.training.callbacks import Callback, Run
from bert_jax.training.optimizers import AdamW, Optimizer
from bert_jax.training.parametrization.base import Parametrization

__all__ = [
    "AdamW",
    "Attention",
    "Batch",
    "BertFamily",
    "Callback",
    "Classification",
    "Decay",
    "DeviceBatch",
    "Embeddings",
    "Encoder",
    "EncoderLayer",
    "Example",
    "Family",
    "Keys",
    "Label",
    "Layout",
    "MaskedLM",
    "MaskedWordHead",
    "Mlp",
    "Optimizer",
    "OutputLayer",
    "Pairs",
    "Parametrization",
    "PretrainingObjective",
    "Probe",
    "RowMix",
    "Run",
    "Setup",
    "Squad",
    "Sums",
    "Supervised",
    "Swag",
    "Tagging",
    "TokenSource",
    "build_input",
    "cross_entropy_sums",
    "key",
    "matches",
    "read_table",
    "register",
    "soft_label_losses",
]
