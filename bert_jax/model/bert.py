"""The whole model: embeddings, a stack of layers, and any choice of heads."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bert_jax.model.dropout import Dropout, RowKeys
from bert_jax.model.heads import MaskedWordHead, Pooler, output_layer, pick
from bert_jax.model.layers import AttentionWeights, Block, Embeddings, Hidden, Layer

Params = dict[str, Any]

# Everything in the weights beside "embeddings" and "encoder".
HEADS = ("pooler", "mlm", "nsp", "classifier", "choice", "tagger", "span")
READ_THE_POOLER = ("nsp", "classifier", "choice")


class BertOutput(NamedTuple):
    sequence: Hidden
    pooled: Float[Array, "b h"] | Float[Array, "b e h"] | None
    logits: dict[str, Array]  # by head
    layers: tuple[Hidden, ...]  # the embeddings, then each layer's output
    attentions: tuple[AttentionWeights, ...]


class Encoder(Block):
    remat: bool = False

    @nn.compact
    def __call__(
        self, x: Hidden, mask: Int[Array, "b s"], dropout_keys: RowKeys | None = None
    ) -> tuple[tuple[Hidden, ...], tuple[AttentionWeights, ...]]:
        visible = mask[:, :, None] == mask[:, None, :]
        layer_class = nn.remat(Layer) if self.remat else Layer
        layers, attentions = [x], []
        for index in range(self.arch.num_layers):
            layer = layer_class(self.arch, self.dtype, name=f"layer_{index}")
            x, weights = layer(x, visible, dropout_keys)
            layers.append(x)
            attentions.append(weights)
        return tuple(layers), tuple(attentions)


class Bert(Block):
    """BERT with the given `heads`. Under `jax.jit`, outputs that go unused cost nothing."""

    heads: tuple[str, ...] = ("pooler", "mlm", "nsp")
    num_labels: int = 0  # of the classifier or the tagger
    remat: bool = False

    @nn.compact
    def __call__(
        self,
        token_ids: Int[Array, "b s"],
        segment_ids: Int[Array, "b s"] | None = None,
        mask: Int[Array, "b s"] | None = None,
        *,
        position_ids: Int[Array, "b s"] | None = None,
        cls_positions: Int[Array, "b e"] | None = None,
        mlm_positions: Int[Array, "b p"] | None = None,
        dropout_keys: RowKeys | None = None,
    ) -> BertOutput:
        """Encodes a batch.

        Args:
          token_ids: with `[CLS]` and `[SEP]` in place.
          segment_ids: 0 for A and 1 for B. By default all 0.
          mask: 0 for padding and 1 for text. A packed row numbers its examples 1, 2, ..., and
            attention stays inside each. By default all 1.
          position_ids: for packed rows, where positions restart with each example.
          cls_positions: for packed rows, where each example starts. Adds the axis e to `pooled`.
          mlm_positions: where to compute MLM logits. By default everywhere.
          dropout_keys: turns dropout on; see `dropout.row_keys`.
        """
        segment_ids = jnp.zeros_like(token_ids) if segment_ids is None else segment_ids
        mask = jnp.ones_like(token_ids) if mask is None else mask
        # Left to themselves, accelerators round float32 operands.
        with jax.default_matmul_precision("highest" if self.dtype == jnp.float32 else "default"):
            embeddings = Embeddings(self.arch, self.dtype, name="embeddings")
            encoder = Encoder(self.arch, self.dtype, self.remat, name="encoder")
            embedded = embeddings(token_ids, segment_ids, position_ids, dropout_keys)
            layers, attentions = encoder(embedded, mask, dropout_keys)
            sequence, pooled = layers[-1], None
            if "pooler" in self.heads:
                cls = sequence[:, 0] if cls_positions is None else pick(sequence, cls_positions)
                pooled = Pooler(self.arch, self.dtype, name="pooler")(cls)
            logits = self._output_layers(sequence, pooled, dropout_keys)
            if "mlm" in self.heads:
                chosen = sequence if mlm_positions is None else pick(sequence, mlm_positions)
                mlm = MaskedWordHead(self.arch, self.dtype, name="mlm")
                logits["mlm"] = mlm(chosen, embeddings.tokens)
        return BertOutput(sequence, pooled, logits, layers, attentions)

    @nn.nowrap
    def _output_layers(
        self, sequence: Hidden, pooled: Float[Array, "b ... h"] | None, dropout_keys: RowKeys | None
    ) -> dict[str, Array]:
        outputs = {"nsp": 2, "span": 2, "choice": 1}
        outputs |= {"classifier": self.num_labels, "tagger": self.num_labels}
        logits = {}
        for head in (head for head in self.heads if head in outputs):
            x = pooled if head in READ_THE_POOLER else sequence
            if x is None:
                raise ValueError(f"The {head} head reads the pooler; add 'pooler' to heads.")
            if head not in ("nsp", "span"):
                x = Dropout(self.arch.dropout, name=f"{head}_dropout")(x, dropout_keys)
            logits[head] = output_layer(head, outputs[head], self.arch.init_scale)(x)
        return logits

    @nn.nowrap
    def initial_params(self, key: PRNGKeyArray) -> Params:
        return self.init(key, jnp.zeros((1, 1), jnp.int32))["params"]

    @nn.nowrap
    def param_shapes(self) -> Params:
        return jax.eval_shape(self.initial_params, jax.random.key(0))
