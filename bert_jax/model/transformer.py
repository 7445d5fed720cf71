"""The paper's Transformer: embeddings, attention, the MLP, a layer, and the stack of layers.

Letters name the axes: b rows, s and t positions, h the hidden size, n heads, d a head's size, and f
the MLP's width. `self.arch` holds the sizes. `self.dense`, `self.norm` (LayerNorm) and `self.part`
each make a submodule with new weights, and `self.activate` is GELU. A `Context` holds what all
layers share: the attention mask, and the dropout keys, which are None if dropout is off.

`declared`, the constraints, and axis names such as "hidden" say how an array is split over devices.
They change no result.

Each class has a subclass in variants/, which adds the switches of later papers. With the default
config it computes exactly what is written here. `self.part` makes that subclass, unless the config
names a part of your own.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from bert_jax.model.context import Context
from bert_jax.model.dropout import Dropout, RowKeys
from bert_jax.model.module import BertModule, Heads, Hidden, Probabilities, constrain_hidden
from bert_jax.model.stack import EncoderOutput, LayerStack
from bert_jax.model.weights import Axes, declared


class BertEmbeddings(BertModule):
    """The sum of a token's, its position's and its segment's vectors, normed and dropped out."""

    def setup(self) -> None:
        self.tokens = self.table("tokens", self.arch.vocab_size, ("vocab", "hidden"))

    @nn.compact
    def __call__(
        self,
        token_ids: Int[Array, "b s"],
        segment_ids: Int[Array, "b s"],
        position_ids: Int[Array, "b s"] | None = None,
        dropout_keys: RowKeys | None = None,
        input_embeddings: Hidden | None = None,
    ) -> Hidden:
        """`input_embeddings`, if given, take the place of the tokens' vectors."""
        x = self.embed_tokens(token_ids) if input_embeddings is None else input_embeddings
        x = x + self.embed_positions(position_ids, x.shape[1]) + self.embed_segments(segment_ids)
        return Dropout(self.arch.dropout, name="dropout")(self.normalize(x), dropout_keys)

    def embed_tokens(self, token_ids: Int[Array, "b s"]) -> Hidden:
        # Each device gets the table's full width. Otherwise it would get the whole batch.
        table = nn.with_logical_constraint(self.tokens, ("vocab", None))
        # `take` gives NaN for an id past the table, where indexing would give the last row.
        return constrain_hidden(jnp.take(table, token_ids, axis=0))

    def embed_positions(
        self, position_ids: Int[Array, "b s"] | None, length: int
    ) -> Float[Array, "*b s h"]:
        """Without `position_ids`, the positions of every row are 0, 1, 2, ..."""
        table = self.table("positions", self.arch.max_positions, (None, "hidden"))
        table = nn.with_logical_constraint(table, (None, None))
        return table[:length] if position_ids is None else jnp.take(table, position_ids, axis=0)

    def embed_segments(self, segment_ids: Int[Array, "b s"]) -> Hidden:
        table = self.table("segments", self.arch.num_segments, (None, None))
        # A matmul, because the gradient of a lookup is a slow scatter onto just two rows.
        return nn.one_hot(segment_ids, len(table)) @ table

    def normalize(self, x: Hidden) -> Hidden:
        return self.norm("norm")(x)

    def table(self, name: str, rows: int, axes: Axes) -> Float[Array, "rows h"]:
        """A new table of learned vectors. In BERT, `table_width` is the hidden size."""
        normal = nn.initializers.truncated_normal(self.arch.init_scale)
        return self.param(name, declared(normal, axes), (rows, self.arch.table_width))


def dot_product_attention(
    query: Float[Array, "b s n d"],
    key: Float[Array, "b t n d"],
    value: Float[Array, "b t n d"],
    mask: Bool[Array, "b s t"],
    dropout: Callable[[Probabilities], Probabilities],
    bias: Float[Array, "#b #n s t"] | None = None,
) -> tuple[Heads, Probabilities]:
    """softmax(Q Kᵀ / √d + bias) V for each head, and the softmax. s sees t where `mask` is true.

    BERT has no bias. An attention of your own may pass one.
    """
    scores = jnp.einsum("bsnd,btnd->bnst", query, key, preferred_element_type=jnp.float32)
    scores = scores / math.sqrt(query.shape[-1]) + (0 if bias is None else bias)
    scores = jnp.where(mask[:, None], scores, -1e30)  # -inf would give NaN if all is masked.
    # The softmax is divided by its total after the matmul with the values. That saves a pass over
    # the [s, t] array, forward and backward, and such passes dominate a layer at length 512.
    # The total is taken before dropout, so the result is dropout(softmax) V all the same.
    exps = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    total = exps.sum(axis=-1, keepdims=True)
    weights = dropout(exps).astype(value.dtype)
    heads = jnp.einsum("bnst,btnd->bsnd", weights, value, preferred_element_type=jnp.float32)
    return heads / total.swapaxes(1, 2), exps / total


class BertAttention(BertModule):
    """Multi-head self-attention. It returns its output and the attention probabilities."""

    index: int = 0  # of its layer, from 0

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> tuple[Hidden, Probabilities | None]:
        heads, probabilities = self.attend(x, context)
        return self.merge_heads(heads, context), probabilities

    def attend(self, x: Hidden, context: Context) -> tuple[Heads, Probabilities | None]:
        """Each head's output, and its attention probabilities."""
        query, key, value = (self.project(name, x) for name in ("query", "key", "value"))
        return self.mix_values(query, key, value, context)

    def project(self, name: str, x: Hidden) -> Heads:
        """A new dense layer from the hidden state to a vector for each head."""
        features = (self.arch.num_heads, self.arch.head_size)
        return _constrain_heads(self.dense(name, features, ("hidden", "heads", None))(x))

    def mix_values(
        self,
        query: Heads,
        key: Heads,
        value: Heads,
        context: Context,
        bias: Float[Array, "#b #n s t"] | None = None,
    ) -> tuple[Heads, Probabilities]:
        """The attention itself, with dropout on the probabilities."""

        def dropout(x: Probabilities) -> Probabilities:
            return Dropout(self.arch.attention_dropout, name="dropout")(x, context.dropout_keys)

        return dot_product_attention(query, key, value, context.attention_mask, dropout, bias)

    def merge_heads(self, heads: Heads, context: Context) -> Hidden:
        """One dense layer from all the heads back to the hidden size."""
        output = self.dense("output", self.arch.hidden_size, ("heads", None, "hidden"))
        return output(_constrain_heads(heads))


class BertMlp(BertModule):
    """The feed-forward sublayer: a dense layer to four times the width, GELU, and one back."""

    index: int = 0  # of its layer, from 0

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> Hidden:
        contract = self.dense("contract", self.arch.hidden_size, ("mlp", "hidden"))
        return contract(self.hidden_units(x))

    def hidden_units(self, x: Hidden) -> Float[Array, "b s f"]:
        return self.activate(self.widen("expand", x))

    def widen(self, name: str, x: Hidden) -> Float[Array, "b s f"]:
        """A new dense layer from the hidden state to the MLP's width."""
        wide = self.dense(name, self.arch.intermediate_size, ("hidden", "mlp"))(x)
        return nn.with_logical_constraint(wide, ("batch", None, "mlp"))


class BertLayer(BertModule):
    """Attention and then the MLP. Each one's output is dropped out, added to x, and normed."""

    index: int = 0  # its place in the stack, from 0

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> tuple[Hidden, Probabilities | None]:
        attended, probabilities = self.attention()(x, context)
        x = self.add_and_norm("attention", x, attended, context)
        x = self.add_and_norm("feed_forward", x, self.mlp()(x, context), context)
        return x, probabilities

    def attention(self) -> BertAttention:
        return self.part("attention", self.index, name="attention")

    def mlp(self) -> BertMlp:
        return self.part("mlp", self.index, name="feed_forward")

    def add_and_norm(self, name: str, x: Hidden, update: Hidden, context: Context) -> Hidden:
        update = Dropout(self.arch.dropout, name=f"{name}_dropout")(update, context.dropout_keys)
        return constrain_hidden(self.norm(f"{name}_norm")(x + update))


class BertEncoder(LayerStack):
    """The layers, one after another. `run_layer` makes a layer and calls it."""

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> EncoderOutput:
        """The input followed by each layer's output, and each layer's attention probabilities."""
        layers, attentions = [x], []
        for index in range(self.arch.num_layers):
            x, probabilities = self.run_layer(index, x, context)
            layers.append(x)
            attentions.append(probabilities)
        return layers, attentions


def _constrain_heads(x: Heads) -> Heads:
    return nn.with_logical_constraint(x, ("batch", None, "heads", None))
