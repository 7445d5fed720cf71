"""One layer of a two-way LSTM. Flax's own cannot start afresh at each example of a packed row.

The axes are time (s), direction (z), rows (b), units (u) and the four gates of every unit (g).
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from bert_jax.model.dense import matmul
from bert_jax.model.module import BertModule
from bert_jax.model.weights import declared

Recurrent = Float[Array, "z u g"]
Gates = Float[Array, "s z b g"]
Continues = Bool[Array, "s z b 1"]  # False where an example starts
States = Float[Array, "s z b u"]


class BiLSTM(BertModule):
    size: int = 384

    @nn.compact
    def __call__(
        self, x: Float[Array, "b s i"], mask: Int[Array, "b s"]
    ) -> Float[Array, "b s two_u"]:
        init = declared(nn.initializers.glorot_uniform(batch_axis=0), (None, None, None))
        zeros, u = declared(nn.initializers.zeros, (None, None), decay=False), self.size
        kernel = self.param("kernel", init, (2, x.shape[-1], 4 * u)).astype(self.dtype)
        recurrent = self.param("recurrent", init, (2, u, 4 * u)).astype(self.dtype)
        bias = self.param("bias", zeros, (2, 4 * u))

        # Both directions in one loop over time, with the inputs' matmuls taken out of it.
        by_time = x.astype(self.dtype).swapaxes(0, 1)
        ahead, back = (matmul(by_time, one_way) for one_way in kernel)
        from_input = jnp.stack([ahead, back[::-1]], axis=1) + bias[:, None]
        example = jnp.stack([mask.T, mask.T[::-1]], axis=1)[..., None]
        hidden = _recur(recurrent, from_input, example == jnp.roll(example, 1, axis=0))
        both = jnp.concatenate([hidden[:, 0], hidden[::-1, 1]], axis=-1)
        return both.swapaxes(0, 1).astype(self.dtype)


def _loop(recurrent: Recurrent, from_input: Gates, continues: Continues) -> States:
    """The hidden state at each time, in both directions."""

    def step(state: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple, Array]:
        gates, keeps = inputs
        cell, hidden = (jnp.where(keeps, part, 0) for part in state)
        gates += jnp.einsum("zbu,zug->zbg", hidden.astype(recurrent.dtype), recurrent)
        input_gate, forget, candidate, output_gate = jnp.split(gates, 4, axis=-1)
        # The 1 makes a new LSTM remember by default.
        cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(input_gate) * jnp.tanh(candidate)
        hidden = nn.sigmoid(output_gate) * jnp.tanh(cell)
        return (cell, hidden), hidden

    zeros = jnp.zeros((*from_input.shape[1:3], recurrent.shape[1]), jnp.float32)
    return jax.lax.scan(step, (zeros, zeros), (from_input, continues))[1]


# Left to itself, JAX adds to the recurrent kernel's gradient at every time step, which takes most
# of the loop's time and, in bfloat16, loses the small terms. One matmul afterwards does neither.
_recur = jax.custom_vjp(_loop)


def _forward(recurrent: Recurrent, from_input: Gates, continues: Continues) -> tuple[States, Any]:
    hidden, pull_back = jax.vjp(lambda gates: _loop(recurrent, gates, continues), from_input)
    before = jnp.where(continues, jnp.roll(hidden, 1, axis=0), 0).at[0].set(0)
    return hidden, (pull_back, before.astype(recurrent.dtype))


def _backward(saved: Any, dhidden: States) -> tuple[Recurrent, Gates, None]:
    pull_back, before = saved
    [dgates] = pull_back(dhidden)
    precision = "highest" if before.dtype == jnp.float32 else "default"
    drecurrent = jnp.einsum(
        "szbu,szbg->zug", before, dgates.astype(before.dtype), precision=precision
    )
    return drecurrent, dgates, None


_recur.defvjp(_forward, _backward)
