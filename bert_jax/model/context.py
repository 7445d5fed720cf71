"""What every layer is told besides its input."""

from typing import Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from bert_jax.model.dropout import RowKeys


@struct.dataclass
class Context:
    """Under `jax.jit`, a field that no layer reads is never computed."""

    example_ids: Int[Array, "b s"]  # 0 at the padding, then 1, 2, ... for the examples of a row
    positions: Int[Array, "b s"]  # from 0 in each example
    attention_mask: Bool[Array, "b s t"]  # whether s may attend to t, by example and direction
    dropout_keys: RowKeys | None = None
    head_mask: Float[Array, "layers n"] | None = None  # a factor on each head's output

    @classmethod
    def of(
        cls,
        example_ids: Int[Array, "b s"],
        direction: str = "both",
        positions: Int[Array, "b s"] | None = None,
        dropout_keys: RowKeys | None = None,
        head_mask: Float[Array, "layers n"] | None = None,
    ) -> Self:
        length = example_ids.shape[1]
        query, key = jnp.ogrid[:length, :length]
        allowed = {"both": True, "left_to_right": key <= query, "right_to_left": key >= query}
        attention_mask = (example_ids[:, :, None] == example_ids[:, None, :]) & allowed[direction]
        if positions is None:
            positions = jnp.broadcast_to(jnp.arange(length), example_ids.shape)
        return cls(example_ids, positions, attention_mask, dropout_keys, head_mask)
