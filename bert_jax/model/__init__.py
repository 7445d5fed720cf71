"""BERT as Flax modules: arrays in, arrays out, no I/O.

The same letters name the same axes in every shape and einsum:

    b  rows of the batch       s, t  positions (query, key)    p  predicted positions
    h  hidden size             n     attention heads           e  examples in a row
    f  feed-forward width      d     size of one head          v  vocabulary
    k  layers that are read    u     width of an LSTM          z  its two directions
"""

from bert_jax.model.architecture import Architecture
from bert_jax.model.bert import Bert, BertOutput
from bert_jax.model.readout import Readout

__all__ = ["Architecture", "Bert", "BertOutput", "Readout"]
