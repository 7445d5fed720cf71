"""The arguments of a call of the model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bert_jax.errors import InputError
from bert_jax.model.dropout import RowKeys
from bert_jax.model.module import Hidden


class Inputs(NamedTuple):
    token_ids: Int[Array, "b s"]  # with [CLS] and [SEP] in place
    segment_ids: Int[Array, "b s"]  # 0 for A and 1 for B. By default all 0.
    # 0 for padding and 1 for text, by default all 1. A packed row numbers its examples 1, 2, ...
    mask: Int[Array, "b s"]
    position_ids: Int[Array, "b s"] | None = None  # for packed rows: from 0 in each example
    cls_positions: Int[Array, "b e"] | None = None  # for packed rows: where each example starts
    unpooled: Int[Array, "b e"] | None = None  # with those: first tokens that `embed` leaves out
    mlm_positions: Int[Array, "b p"] | None = None  # where to compute MLM logits. None: everywhere.
    visible: Bool[Array, "b s t"] | None = None  # False where s may not attend to t after all
    dropout_keys: RowKeys | None = None  # from `dropout.row_keys`. None: no dropout.
    input_embeddings: Hidden | None = None  # in place of the token table's rows
    head_mask: Float[Array, "layers n"] | None = None  # a factor on each attention head's output
    # Called with the number and the vectors of each of `layers`. The model goes on with its result.
    patch: Callable[[int, Hidden], Hidden] | None = None
    features: Float[Array, "b s k width"] | None = None  # the readout's layers, if they are known
    has_token_ids: bool = True  # False if they are zeros that stand in for `input_embeddings`

    @classmethod
    def of(
        cls,
        token_ids: Int[Array, "b s"] | None,
        segment_ids: Int[Array, "b s"] | None = None,
        mask: Int[Array, "b s"] | None = None,
        **others: Any,
    ) -> "Inputs":
        """The inputs, with the defaults of the first three filled in."""
        if token_ids is None:
            if (embeddings := others.get("input_embeddings")) is None:
                raise InputError("Give token_ids or input_embeddings.")
            token_ids, others["has_token_ids"] = jnp.zeros(embeddings.shape[:2], jnp.int32), False
        segment_ids = jnp.zeros_like(token_ids) if segment_ids is None else segment_ids
        mask = jnp.ones_like(token_ids) if mask is None else mask
        return cls(token_ids, segment_ids, mask, **others)
