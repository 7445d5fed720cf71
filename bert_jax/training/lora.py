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
from bert_jax.model.readout import ENCODER_PARTS
from bert_jax.model.weights import Params, ParamSpecs, Weight, matches
from bert_jax.training.optimizers import AdamW, Rate

_TOKENS = "embeddings/tokens"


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
        """The heads are trained whole, and so are the token table's rows for added words."""
        if name == _TOKENS:
            return self.first_added_token is not None
        is_adapted = bool(weight.input_axes) and matches(name, self.kernels)
        return is_adapted or not matches(name, ENCODER_PARTS)

    def transformation(
        self, learning_rate: Rate, weights: ParamSpecs
    ) -> optax.GradientTransformation:
        return self.with_rate_factors(learning_rate, weights, jax.tree.map(lambda _: 1, weights))[0]

    def with_rate_factors(
        self, learning_rate: Rate, weights: ParamSpecs, factors: Any
    ) -> list[optax.GradientTransformation]:
        """A kernel's factor applies to the rates of A and B, and not to their product."""
        rates, scale = flatten_dict(factors, sep="/"), self.alpha / self.rank
        adapted = self._adapted_kernels(weights)
        declared = {name: {"a": weight, "b": weight} for name, weight in adapted.items()}
        adamw = super().transformation(learning_rate, _replaced(weights, declared))

        def init(params: Any) -> Any:
            pairs = {name: self._initial_factors(name, weight) for name, weight in adapted.items()}
            return unflatten_dict(pairs, sep="/"), adamw.init(_replaced(params, pairs))

        def update(grads: Any, state: Any, params: Any = None) -> Any:
            old, kernel_grads = _by_kernel(state[0]), flatten_dict(grads, sep="/")
            pair_grads = {}
            for name, (a, b) in old.items():
                grad = scale * kernel_grads[name].reshape(len(a), -1)
                pair_grads[name] = {"a": _matmul(grad, b.T), "b": _matmul(a.T, grad)}
            current = _replaced(params, {name: {"a": a, "b": b} for name, (a, b) in old.items()})
            changes, moments = adamw.update(_replaced(grads, pair_grads), state[1], current)
            changes, new = flatten_dict(changes, sep="/"), {}
            updates = {name: rates[name] * x for name, x in changes.items() if name in rates}
            for name, (a, b) in old.items():
                da, db = rates[name] * changes[f"{name}/a"], rates[name] * changes[f"{name}/b"]
                new[name] = {"a": a + da, "b": b + db}
                change = _matmul(da, b + db) + _matmul(a, db)
                updates[name] = scale * change.reshape(adapted[name].shape)
            if _TOKENS in updates:
                updates[_TOKENS] = updates[_TOKENS].at[: self.first_added_token].set(0)
            return unflatten_dict(updates, sep="/"), (unflatten_dict(new, sep="/"), moments)

        return [optax.GradientTransformation(init, update)]

    def _adapted_kernels(self, weights: ParamSpecs) -> dict[str, Weight]:
        flat: Any = flatten_dict(weights, sep="/")
        adapted = {n: w for n, w in flat.items() if matches(n, ENCODER_PARTS) and n != _TOKENS}
        if unused := [p for p in self.kernels if not any(matches(name, [p]) for name in adapted)]:
            raise InputError(
                f"optimizer.lora.kernels: {unused[0]} matches no kernel that is trained."
            )
        return adapted

    def _initial_factors(self, name: str, weight: Weight) -> Params:
        """The initial A and B. B is 0, so the model starts unchanged. No seed changes A."""
        inputs = math.prod(weight.shape[: weight.input_axes])
        key = jax.random.key(zlib.crc32(name.encode()) % 2**31)
        a = jax.random.uniform(key, (inputs, self.rank), minval=-1) / math.sqrt(inputs)
        return {"a": a, "b": jnp.zeros((self.rank, weight.size // inputs))}


def _replaced(tree: Any, pairs: Any) -> Params:
    """The tree that Adam sees: it has A and B in place of each adapted kernel."""
    return unflatten_dict(flatten_dict(tree, sep="/") | pairs, sep="/")


def _by_kernel(factors: Params) -> dict[str, tuple[jax.Array, jax.Array]]:
    flat = flatten_dict(factors, sep="/")
    return {
        name[:-2]: (x, flat[f"{name[:-2]}/b"]) for name, x in flat.items() if name.endswith("/a")
    }


def _matmul(x: jax.Array, y: jax.Array) -> jax.Array:
    # Rounded products would let the kernel drift from W + A B.
    return jnp.matmul(x, y, precision="highest")
