"""The embeddings and a layer on their own, for a model that is put together by hand."""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from bert_jax.model.context import Context
from bert_jax.model.dropout import RowKeys
from bert_jax.model.module import Hidden, Probabilities
from bert_jax.model.variants.embeddings import Embeddings
from bert_jax.model.variants.layer import EncoderLayer

__all__ = ["Embeddings", "Layer"]


class Layer(EncoderLayer):
    """A layer that takes its mask as `visible`: whether position s may attend to position t."""

    def __call__(  # type: ignore[override]
        self, x: Hidden, visible: Bool[Array, "b s t"], dropout_keys: RowKeys | None = None
    ) -> tuple[Hidden, Probabilities | None]:
        context = Context.of(
            jnp.ones(x.shape[:2], jnp.int32), dropout_keys=dropout_keys, custom_mask=visible
        )
        return super().__call__(x, context)
