"""The losses and metrics that layers add, on their way from the layers to the training step.

A layer gives a value for each token, and only sums over tokens travel on. So the result is the
same however the batch is split or packed.
"""

import collections
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float

from bert_jax.errors import InputError
from bert_jax.model.context import Context

COLLECTION = "layer_losses"


def record(
    module: nn.Module, name: str, values: Float[Array, "b s"], context: Context, weight: float
) -> None:
    """Stores the sum of `values` over the real tokens, and that sum times `weight`, in Flax."""
    where = f"{type(module).__name__} adds {name!r}"
    if name == "loss":
        raise InputError(f"{where}, which is the name of the layers' total. Choose another.")
    if jnp.shape(values) != context.example_ids.shape:
        raise InputError(
            f"{where} in the shape {jnp.shape(values)}. It needs a value for each token, "
            f"{context.example_ids.shape}, so that it does not depend on how a batch is split."
        )
    if module.is_initializing():
        return
    total = jnp.where(context.example_ids > 0, values, 0).sum(dtype=jnp.float32)
    is_collected = module.sow(
        COLLECTION, name, jnp.array([total, weight * total if weight else 0.0])
    )
    if weight and context.dropout_keys is not None and not is_collected:
        raise InputError(
            f"{where} in training, but nothing collects it. In an objective, call the `bert` that "
            f"you are given, or a submodule. Elsewhere, pass mutable={COLLECTION!r} to `apply`."
        )


def layer_sums(*variables: Mapping[str, Any]) -> dict[str, Float[Array, ""]]:
    """Each name's sum over tokens, averaged over its layers, and their weighted total as "loss".

    `variables` are what modules left in their mutable collections. The result is empty if no layer
    added anything.
    """
    by_name: dict[str, list[Array]] = collections.defaultdict(list)
    for (collection, *path), sown in (x for tree in variables for x in flatten_dict(tree).items()):
        if collection != COLLECTION:
            raise InputError(
                f"{'/'.join(path)} is in the Flax collection {collection!r}, which training would "
                "drop. Use `self.add_loss` or `self.add_metric`; see docs/extending.md."
            )
        by_name[path[-1]] += sown
    means = {name: jnp.vstack(pairs).mean(axis=0) for name, pairs in by_name.items()}
    sums = {name: plain for name, (plain, _) in means.items()}
    return sums and sums | {"loss": sum(weighted for _, weighted in means.values())}
