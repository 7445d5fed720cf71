"""The whole model: embeddings, a stack of layers, and any choice of heads."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bert_jax.errors import InputError
from bert_jax.model.attention import Probabilities
from bert_jax.model.context import Context
from bert_jax.model.dropout import Dropout, RowKeys
from bert_jax.model.embeddings import Embeddings
from bert_jax.model.encoder import Encoder
from bert_jax.model.heads import (
    HEADS,
    LINEAR_HEADS,
    READ_THE_POOLER,
    MaskedWordHead,
    OutputLayer,
    Pooler,
    ReplacedTokenHead,
    pick,
    with_pooler,
)
from bert_jax.model.module import BertModule, Hidden
from bert_jax.model.pooling import pool, unit_length
from bert_jax.model.readout import Features, Reader, Readout
from bert_jax.model.weights import Params, ParamSpecs, describe

# The weights are some of these, a "readout" if that has any, and some of the HEADS.
ENCODER_PARTS = ("embeddings", "encoder", "twin")


class BertOutput(NamedTuple):
    sequence: Hidden
    pooled: Float[Array, "b h"] | Float[Array, "b e h"] | None
    logits: dict[str, Array]  # by head
    layers: tuple[Hidden, ...]  # the embeddings, then each layer's output
    attentions: tuple[Probabilities | None, ...]  # None from a layer that does not compute them


class Bert(BertModule):
    """BERT with the chosen `heads`. Under `jax.jit`, outputs that go unused cost nothing."""

    heads: tuple[str, ...] = ("pooler", "mlm", "nsp")
    num_labels: int = 0  # of the classifier or the tagger
    readout: Readout = Readout()
    remat: bool = False
    output_layer: Callable[..., nn.Module] = OutputLayer
    pallas: bool = False  # whether attention runs in the Pallas kernel
    # A promise that only the heads' outputs are read, so that the last layer may skip the rest.
    heads_only: bool = False

    @nn.compact
    def __call__(
        self,
        token_ids: Int[Array, "b s"] | None = None,
        segment_ids: Int[Array, "b s"] | None = None,
        mask: Int[Array, "b s"] | None = None,
        *,
        position_ids: Int[Array, "b s"] | None = None,
        cls_positions: Int[Array, "b e"] | None = None,
        mlm_positions: Int[Array, "b p"] | None = None,
        features: Features | None = None,
        dropout_keys: RowKeys | None = None,
        input_embeddings: Hidden | None = None,
        head_mask: Float[Array, "layers n"] | None = None,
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
          input_embeddings: in place of the token table's rows. Positions and segments are added.
          head_mask: a factor on each attention head's output. 0 prunes the head.
        """
        self._check(token_ids, input_embeddings, head_mask)
        if token_ids is None:
            token_ids = jnp.zeros(input_embeddings.shape[:2], jnp.int32)  # type: ignore[union-attr]
        segment_ids = jnp.zeros_like(token_ids) if segment_ids is None else segment_ids
        mask = jnp.ones_like(token_ids) if mask is None else mask
        context = Context.of(
            mask, self.arch.direction, position_ids, dropout_keys, head_mask, pallas=self.pallas
        )
        if cls_positions is not None and features is None and self._reads_cls_alone():
            context = context.replace(kept=cls_positions)  # type: ignore[attr-defined]
            cls_positions = jnp.broadcast_to(
                jnp.arange(cls_positions.shape[1]), cls_positions.shape
            )
        with matmul_precision(self.dtype):
            embeddings = Embeddings(self.arch, self.dtype, name="embeddings")
            encoder = Encoder(self.arch, self.dtype, self.remat, name="encoder")
            x = embeddings(token_ids, segment_ids, position_ids, dropout_keys, input_embeddings)
            layers, attentions = encoder(x, context)
            if features is None:
                features = jnp.stack([layers[number] for number in self.readout.layers], axis=2)
                if self.readout.twin:
                    inputs = (token_ids, segment_ids, mask, position_ids, dropout_keys)
                    features = jnp.concatenate([features, self._twin_features(*inputs)], axis=-1)
            reader = Reader(self.arch, self.dtype, self.readout, name="readout")
            top, sequence, pooled = reader(features, mask, dropout_keys), layers[-1], None
            if "pooler" in self.heads:
                pooler = Pooler(self.arch, self.dtype, name="pooler")
                pooled = pooler(pool(top, mask, cls_positions, self._pooling()))
                top = pooler(top) if self.arch.pooler == "normed" else top
            logits = self._output_layers(top, pooled, dropout_keys)
            if "mlm" in self.heads:
                chosen = sequence if mlm_positions is None else pick(sequence, mlm_positions)
                mlm = MaskedWordHead(self.arch, self.dtype, name="mlm")
                logits["mlm"] = mlm(chosen, embeddings.tokens)
            if "replaced" in self.heads:
                head = ReplacedTokenHead(self.arch, self.dtype, name="replaced")
                logits["replaced"] = head(sequence)
            if "embed" in self.heads:
                vectors = pool(
                    top.astype(jnp.float32), mask, cls_positions, self.arch.own_pooling()
                )
                logits["embed"] = unit_length(vectors) if self.arch.embed_normalize else vectors
        return BertOutput(sequence, pooled, logits, layers, attentions)

    @nn.nowrap
    def _check(self, token_ids: Any, input_embeddings: Any, head_mask: Any) -> None:
        if unknown := [head for head in self.heads if head not in HEADS]:
            raise InputError(f"There is no head {unknown[0]!r}. There are {', '.join(HEADS)}.")
        if token_ids is None and (input_embeddings is None or self.readout.twin):
            raise InputError("Give token_ids or, to a model without a twin, input_embeddings.")
        shape = (self.arch.num_layers, self.arch.num_heads)
        if head_mask is not None and head_mask.shape != shape:
            raise InputError(f"head_mask must be [layers, heads], {shape}, not {head_mask.shape}.")

    @nn.nowrap
    def _twin_features(
        self,
        token_ids: Int[Array, "b s"],
        segment_ids: Int[Array, "b s"],
        mask: Int[Array, "b s"],
        position_ids: Int[Array, "b s"] | None,
        dropout_keys: RowKeys | None,
    ) -> Features:
        twin = Bert(self.arch.reversed(), self.dtype, heads=(), remat=self.remat, name="twin")
        out = twin(
            token_ids, segment_ids, mask, position_ids=position_ids, dropout_keys=dropout_keys
        )
        return jnp.stack([out.layers[number] for number in self.readout.layers], axis=2)

    @nn.nowrap
    def _reads_cls_alone(self) -> bool:
        """A user's own layer or MLP may mix positions."""
        is_plain = self.readout == Readout() and not (self.arch.layer or self.arch.mlp)
        pooled = set(self.heads) <= {"pooler", *READ_THE_POOLER} and self._pooling() == "cls"
        return self.heads_only and is_plain and pooled

    @nn.nowrap
    def _pooling(self) -> str:
        """Left to right, the vector that has seen all of an example is its last."""
        reads_last = (self.arch.pooling, self.arch.direction) == ("cls", "left_to_right")
        return "last" if reads_last else self.arch.pooling

    @nn.nowrap
    def _output_layers(
        self, sequence: Hidden, pooled: Float[Array, "b ... h"] | None, dropout_keys: RowKeys | None
    ) -> dict[str, Array]:
        logits = {}
        for name in (name for name in self.heads if name in LINEAR_HEADS):
            head = LINEAR_HEADS[name]
            x = pooled if head.reads_pooler else sequence
            if x is None:
                raise InputError(f"The {name} head reads the pooler; add 'pooler' to heads.")
            if head.dropout:
                x = Dropout(self.arch.dropout, name=f"{name}_dropout")(x, dropout_keys)
            outputs = head.outputs or self.num_labels
            logits[name] = self.output_layer(self.arch, self.dtype, outputs, name=name)(x)
        return logits

    @nn.nowrap
    def for_head(self, head: str) -> "Bert | None":
        """With only what that head needs. None if it lacks the head; `embed` has no weights."""
        has_it = head in (*self.heads, "embed")
        return self.clone(heads=with_pooler(head, self.arch)) if has_it else None

    @nn.nowrap
    def initial_params(self, key: PRNGKeyArray) -> Params:
        return nn.meta.unbox(_init(self, key))

    @nn.nowrap
    def param_specs(self) -> ParamSpecs:
        """Nested like the params: what each of them declares about itself."""
        return jax.tree.map(lambda weight: weight, _describe(self.clone()))  # a copy

    @nn.nowrap
    def param_shapes(self) -> Params:
        return jax.tree.map(
            lambda w: jax.ShapeDtypeStruct(w.shape, jnp.float32), self.param_specs()
        )


def matmul_precision(dtype: Any) -> Any:
    """By default, accelerators round float32 operands to fewer bits."""
    return jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default")


def _init(module: Bert, key: PRNGKeyArray) -> Params:
    return module.init(key, jnp.zeros((1, 1), jnp.int32))["params"]


@functools.lru_cache(maxsize=32)
def _describe(module: Bert) -> ParamSpecs:
    return describe(lambda: _init(module, jax.random.key(0)))
