"""The whole model: embeddings, a stack of layers, and any choice of heads."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bert_jax.model.architecture import OPPOSITE
from bert_jax.model.dropout import Dropout, RowKeys
from bert_jax.model.heads import MaskedWordHead, Pooler, output_layer, pick
from bert_jax.model.layers import AttentionWeights, Block, Embeddings, Hidden, Layer
from bert_jax.model.readout import Features, Reader, Readout

Params = dict[str, Any]

# The weights are some of the ENCODER_PARTS, a "readout" if that has any, and some of the HEADS.
ENCODER_PARTS = ("embeddings", "encoder", "twin")
TASK_HEADS = ("classifier", "choice", "tagger", "span")
HEADS = ("pooler", "mlm", "nsp", *TASK_HEADS)
READ_THE_POOLER = ("nsp", "classifier", "choice")


class BertOutput(NamedTuple):
    sequence: Hidden
    pooled: Float[Array, "b h"] | Float[Array, "b e h"] | None
    logits: dict[str, Array]  # by head
    layers: tuple[Hidden, ...]  # the embeddings, then each layer's output
    attentions: tuple[AttentionWeights, ...]


def visibility(mask: Int[Array, "b s"], direction: str = "both") -> Bool[Array, "b s t"]:
    """Whether position s may attend to position t."""
    query, key = jnp.ogrid[: mask.shape[1], : mask.shape[1]]
    allowed = {"both": True, "left_to_right": key <= query, "right_to_left": key >= query}
    return (mask[:, :, None] == mask[:, None, :]) & allowed[direction]


class Encoder(Block):
    remat: bool = False

    @nn.compact
    def __call__(
        self, x: Hidden, mask: Int[Array, "b s"], dropout_keys: RowKeys | None = None
    ) -> tuple[tuple[Hidden, ...], tuple[AttentionWeights, ...]]:
        visible = visibility(mask, self.arch.direction)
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
    readout: Readout = Readout()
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
        features: Features | None = None,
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
          features: the layers that `readout` names, if they are known already.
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
            if features is None:
                features = jnp.stack([layers[number] for number in self.readout.layers], axis=2)
                if self.readout.twin:
                    inputs = (token_ids, segment_ids, mask, position_ids, dropout_keys)
                    features = jnp.concatenate([features, self._twin_features(*inputs)], axis=-1)
            reader = Reader(self.arch, self.dtype, self.readout, name="readout")
            top, sequence, pooled = reader(features, mask, dropout_keys), layers[-1], None
            if "pooler" in self.heads:
                summary = self._summary(top, mask, cls_positions)
                pooled = Pooler(self.arch, self.dtype, name="pooler")(summary)
            logits = self._output_layers(top, pooled, dropout_keys)
            if "mlm" in self.heads:
                chosen = sequence if mlm_positions is None else pick(sequence, mlm_positions)
                mlm = MaskedWordHead(self.arch, self.dtype, name="mlm")
                logits["mlm"] = mlm(chosen, embeddings.tokens)
        return BertOutput(sequence, pooled, logits, layers, attentions)

    @nn.nowrap
    def _twin_features(
        self,
        token_ids: Int[Array, "b s"],
        segment_ids: Int[Array, "b s"],
        mask: Int[Array, "b s"],
        position_ids: Int[Array, "b s"] | None,
        dropout_keys: RowKeys | None,
    ) -> Features:
        arch = dataclasses.replace(self.arch, direction=OPPOSITE[self.arch.direction])
        twin = Bert(arch, self.dtype, heads=(), remat=self.remat, name="twin")
        out = twin(
            token_ids, segment_ids, mask, position_ids=position_ids, dropout_keys=dropout_keys
        )
        return jnp.stack([out.layers[number] for number in self.readout.layers], axis=2)

    @nn.nowrap
    def _summary(
        self, x: Hidden, mask: Int[Array, "b s"], cls_positions: Int[Array, "b e"] | None
    ) -> Float[Array, "b h"] | Float[Array, "b e h"]:
        """The vector that has seen the whole example: `[CLS]`, or left to right its last token."""
        if self.arch.direction != "left_to_right":
            return x[:, 0] if cls_positions is None else pick(x, cls_positions)
        firsts = jnp.zeros((len(x), 1), jnp.int32) if cls_positions is None else cls_positions
        is_own = mask[:, None, :] == jnp.take_along_axis(mask, firsts, axis=1)[:, :, None]
        lasts = pick(x, (is_own * jnp.arange(mask.shape[1])).max(axis=-1))
        return lasts[:, 0] if cls_positions is None else lasts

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
