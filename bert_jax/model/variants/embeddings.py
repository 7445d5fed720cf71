"""The embeddings, with the switches that leave tables out or make them narrower."""

from typing import ClassVar

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from bert_jax.model.architecture import EMBEDDINGS
from bert_jax.model.dropout import RowKeys
from bert_jax.model.module import Hidden, constrain_hidden, default_part
from bert_jax.model.transformer import BertEmbeddings


@default_part
class Embeddings(BertEmbeddings):
    slot: ClassVar = EMBEDDINGS
    project: bool = True  # False leaves narrower tables at their own width.

    @nn.compact
    def __call__(
        self,
        token_ids: Int[Array, "b s"],
        segment_ids: Int[Array, "b s"],
        position_ids: Int[Array, "b s"] | None = None,
        dropout_keys: RowKeys | None = None,
        input_embeddings: Hidden | None = None,
    ) -> Hidden:
        length, limit = token_ids.shape[1], self.arch.max_positions
        if position_ids is None and length > limit:
            raise ValueError(f"{length} tokens, but the model has {limit} positions.")
        x = super().__call__(token_ids, segment_ids, position_ids, dropout_keys, input_embeddings)
        if self.arch.embedding_size and self.project:
            x = self.dense("projection", self.arch.hidden_size, (None, "hidden"))(x)
        return constrain_hidden(x)

    def embed_positions(
        self, position_ids: Int[Array, "b s"] | None, length: int
    ) -> Float[Array, "..."]:
        is_learned = self.arch.has_position_table
        return super().embed_positions(position_ids, length) if is_learned else jnp.zeros(())

    def embed_segments(self, segment_ids: Int[Array, "b s"]) -> Float[Array, "..."]:
        if self.arch.num_segments == 1:  # Every token gets the one row, whatever its segment.
            return self.table("segments", 1, (None, None))[0]
        return super().embed_segments(segment_ids) if self.arch.num_segments else jnp.zeros(())

    def normalize(self, x: Hidden) -> Hidden:
        return super().normalize(x) if self.arch.embedding_norm else x.astype(self.dtype)
