"""The embeddings and a layer on their own, for a model that is put together by hand."""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from bert_jax.model.attention import Probabilities
from bert_jax.model.context import Context
from bert_jax.model.dropout import RowKeys
from bert_jax.model.embeddings import Embeddings
from bert_jax.model.encoder import EncoderLayer
from bert_jax.model.module import Hidden

__all__ = ["Embeddings", "Layer"]


class Layer(EncoderLayer):
    """Takes any attention mask in `visible`: whether position s may attend to position t."""

    def __call__(  # type: ignore[override]
        self, x: Hidden, visible: Bool[Array, "b s t"], dropout_keys: RowKeys | None = None
    ) -> tuple[Hidden, Probabilities | None]:
        context = Context.of(
            jnp.ones(x.shape[:2], jnp.int32), dropout_keys=dropout_keys, custom_mask=visible
        )
        return super().__call__(x, context)
