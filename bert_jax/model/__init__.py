"""BERT as Flax modules: arrays in, arrays out, no I/O. Start with transformer.py and bert.py.

The same letters name the same axes in every shape and einsum:

    b  rows of the batch       s, t  positions (query, key)    p  predicted positions
    h  hidden size             n     attention heads           e  examples in a row
    f  width of the MLP        d     size of one head          v  vocabulary
    k  layers that are read    u     width of an LSTM          z  its two directions
"""

from bert_jax.model.architecture import Architecture
from bert_jax.model.bert import Bert, BertOutput
from bert_jax.model.context import Context
from bert_jax.model.dropout import Dropout
from bert_jax.model.head import OutputLayer
from bert_jax.model.heads import tasks  # noqa: F401  (It registers the other heads.)
from bert_jax.model.module import BertModule, Heads, Hidden, Probabilities
from bert_jax.model.pooling import pick
from bert_jax.model.readout import Readout
from bert_jax.model.stack import EncoderOutput
from bert_jax.model.variants.attention import Attention
from bert_jax.model.variants.embeddings import Embeddings
from bert_jax.model.variants.encoder import Encoder
from bert_jax.model.variants.heads import MaskedWordHead, predict_words
from bert_jax.model.variants.layer import EncoderLayer, Mlp
from bert_jax.model.weights import Weight, declared

__all__ = [
    "Architecture",
    "Attention",
    "Bert",
    "BertModule",
    "BertOutput",
    "Context",
    "Dropout",
    "Embeddings",
    "Encoder",
    "EncoderLayer",
    "EncoderOutput",
    "Heads",
    "Hidden",
    "MaskedWordHead",
    "Mlp",
    "OutputLayer",
    "Probabilities",
    "Readout",
    "Weight",
    "declared",
    "pick",
    "predict_words",
]
