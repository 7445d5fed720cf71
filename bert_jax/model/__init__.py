"""BERT as Flax modules: arrays in, arrays out, no I/O.

The same letters name the same axes in every shape and einsum:

    b  rows of the batch       s, t  positions (query, key)    p  predicted positions
    h  hidden size             n     attention heads           e  examples in a row
    f  width of the MLP        d     size of one head          v  vocabulary
    k  layers that are read    u     width of an LSTM          z  its two directions
"""

from bert_jax.model.architecture import Architecture
from bert_jax.model.attention import Attention
from bert_jax.model.bert import Bert, BertOutput
from bert_jax.model.context import Context
from bert_jax.model.dropout import Dropout
from bert_jax.model.encoder import EncoderLayer
from bert_jax.model.heads import MaskedWordHead, OutputLayer, pick
from bert_jax.model.mlp import Mlp
from bert_jax.model.module import BertModule
from bert_jax.model.readout import Readout
from bert_jax.model.weights import Weight, declared

__all__ = [
    "Architecture",
    "Attention",
    "Bert",
    "BertModule",
    "BertOutput",
    "Context",
    "Dropout",
    "EncoderLayer",
    "MaskedWordHead",
    "Mlp",
    "OutputLayer",
    "Readout",
    "Weight",
    "declared",
    "pick",
]
