"""LoRA (Hu et al., 2021), written as an optimizer.

A kernel is W + (alpha / rank) A B, and only A and B are trained. They live in the optimizer's
state, and each step adds the change of their product to the kernel. So the model is always merged:
it runs, opens and exports like any other.
"""

import math
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_jax.config.kinds import COUNT, PATTERNS, POSITIVE
from bert_jax.config.registry import register
from bert_jax.config.schema import Scope, key
from bert_jax.errors import InputError
from bert_jax.model.bert import ENCODER_PARTS
from bert_jax.model.weights import Params, Weight, Weights, matches
from bert_jax.training.optimizers import AdamW, Rate


@register("lora")
class Lora(AdamW):
    rank: int = key(8, COUNT, "Of each kernel's change.", scope=Scope.STATE)
    alpha: float = key(
        16.0, POSITIVE, "The change is scaled by this over the rank.", scope=Scope.STATE
    )
    kernels: tuple[str, ...] = key(
        ("*/query", "*/value"), PATTERNS, "Those of the encoder that change.", scope=Scope.STATE
    )

    def trains(self, name: str, weight: Weight) -> bool:
        """The heads are trained whole."""
        return not matches(name, ENCODER_PARTS) or (
            bool(weight.input_axes) and matches(name, self.kernels)
        )

    def transformation(self, learning_rate: Rate, weights: Weights) -> optax.GradientTransformation:
        flat: Any = flatten_dict(weights, sep="/")
        adapted = {name: w for name, w in flat.items() if matches(name, ENCODER_PARTS)}
        if unused := [p for p in self.kernels if not any(matches(name, [p]) for name in adapted)]:
            raise InputError(
                f"optimizer.lora.kernels: {unused[0]} matches no kernel that is trained."
            )
        scale = self.alpha / self.rank

        def with_factors(tree: Any, factors: Any) -> Params:
            """What Adam sees: the heads as they are, and A and B in place of each kernel."""
            return unflatten_dict(flatten_dict(tree, sep="/") | factors, sep="/")

        declared = {name: {"a": weight, "b": weight} for name, weight in adapted.items()}
        adamw = super().transformation(learning_rate, with_factors(weights, declared))

        def init(params: Any) -> Any:
            factors = {name: self._first_factors(name, weight) for name, weight in adapted.items()}
            return unflatten_dict(factors, sep="/"), adamw.init(with_factors(params, factors))

        def update(grads: Any, state: Any, params: Any = None) -> Any:
            old, kernel_grads = _by_kernel(state[0]), flatten_dict(grads, sep="/")
            own = {}
            for name, (a, b) in old.items():
                grad = scale * kernel_grads[name].reshape(len(a), -1)
                own[name] = {"a": _matmul(grad, b.T), "b": _matmul(a.T, grad)}
            current = with_factors(params, {n: {"a": a, "b": b} for n, (a, b) in old.items()})
            changes, moments = adamw.update(with_factors(grads, own), state[1], current)
            updates, new = flatten_dict(changes, sep="/"), {}
            for name, (a, b) in old.items():
                da, db = updates.pop(f"{name}/a"), updates.pop(f"{name}/b")
                new[name] = {"a": a + da, "b": b + db}
                change = _matmul(da, b + db) + _matmul(a, db)
                updates[name] = scale * change.reshape(adapted[name].shape)
            return unflatten_dict(updates, sep="/"), (unflatten_dict(new, sep="/"), moments)

        return optax.GradientTransformation(init, update)

    def _first_factors(self, name: str, weight: Weight) -> Params:
        """B is 0, so the model starts unchanged. A is the same for every seed."""
        inputs = math.prod(weight.shape[: weight.input_axes])
        key = jax.random.key(zlib.crc32(name.encode()) % 2**31)
        a = jax.random.uniform(key, (inputs, self.rank), minval=-1) / math.sqrt(inputs)
        return {"a": a, "b": jnp.zeros((self.rank, weight.size // inputs))}


def _by_kernel(factors: Params) -> dict[str, tuple[jax.Array, jax.Array]]:
    flat = flatten_dict(factors, sep="/")
    return {
        name[:-2]: (x, flat[f"{name[:-2]}/b"]) for name, x in flat.items() if name.endswith("/a")
    }


def _matmul(x: jax.Array, y: jax.Array) -> jax.Array:
    # Rounded products would let the kernel drift from W + A B.
    return jnp.matmul(x, y, precision="highest")
