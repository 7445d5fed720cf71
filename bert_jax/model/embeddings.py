"""From token ids to the first layer's input."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Int

from bert_jax.model.dropout import Dropout, RowKeys
from bert_jax.model.module import BertModule, Hidden, constrain_hidden
from bert_jax.model.weights import Axes, declared


class Embeddings(BertModule):
    """Token, position and segment embeddings: summed, normalised and dropped out."""

    project: bool = True  # False leaves narrower tables at their own width.

    def setup(self) -> None:
        def table(name: str, rows: int, axes: Axes) -> Array:
            normal = nn.initializers.truncated_normal(self.arch.init_scale)
            return self.param(name, declared(normal, axes), (rows, self.arch.table_width))

        self.tokens = table("tokens", self.arch.vocab_size, ("vocab", "hidden"))
        if self.arch.positions == "learned":
            self.positions = table("positions", self.arch.max_positions, (None, "hidden"))
        if self.arch.num_segments:
            self.segments = table("segments", self.arch.num_segments, (None, None))

    @nn.compact
    def __call__(
        self,
        token_ids: Int[Array, "b s"],
        segment_ids: Int[Array, "b s"],
        position_ids: Int[Array, "b s"] | None = None,
        dropout_keys: RowKeys | None = None,
        input_embeddings: Hidden | None = None,
    ) -> Hidden:
        """`input_embeddings` take the place of the token table's rows."""
        length = token_ids.shape[1]
        if position_ids is None and length > self.arch.max_positions:
            raise ValueError(
                f"{length} tokens, but the model has {self.arch.max_positions} positions."
            )
        # Gather a table along h. Otherwise the compiler gathers the batch, which is larger.
        tokens = nn.with_logical_constraint(self.tokens, ("vocab", None))
        # `take` gives NaN for an id past the table, where indexing would give the last row.
        x = jnp.take(tokens, token_ids, axis=0) if input_embeddings is None else input_embeddings
        x = constrain_hidden(jnp.asarray(x))
        if self.arch.positions == "learned":
            table = nn.with_logical_constraint(self.positions, (None, None))
            x += table[:length] if position_ids is None else jnp.take(table, position_ids, 0)
        if self.arch.num_segments:
            # A matmul, because the gradient of a lookup is a slow scatter onto just two rows.
            rows = self.arch.num_segments
            x += self.segments[0] if rows == 1 else nn.one_hot(segment_ids, rows) @ self.segments
        x = self.norm("norm")(x) if self.arch.embedding_norm else x.astype(self.dtype)
        x = Dropout(self.arch.dropout, name="dropout")(x, dropout_keys)
        if self.arch.embedding_size and self.project:
            x = self.dense("projection", self.arch.hidden_size, (None, "hidden"))(x)
        return constrain_hidden(x)
