"""How a run's arrays are laid out in a checkpoint's items, in each version of the format."""

from typing import Any

import jax
from flax import traverse_util

from bert_jax.model.weights import Params
from bert_jax.tasks.objectives.objective import OWN
from bert_jax.tasks.objectives.teacher import TEACHER

Items = dict[str, Params]  # by name, each nested dicts of arrays


def to_items(params: Params, optimizer: Any, version: int) -> Items:
    """`params` holds the delivered model alone, so that it opens without the objective's code."""
    flat = {_stored_path(path, version): x for path, x in jax.tree.flatten_with_path(optimizer)[0]}
    items = {
        "params": {part: weights for part, weights in params.items() if part not in (OWN, TEACHER)},
        OWN: params.get(OWN),
        "optimizer": traverse_util.unflatten_dict({path: x for path, x in flat.items() if path}),
    }
    return {name: tree for name, tree in items.items() if tree}  # Orbax refuses an empty item.


def from_items(items: Items, optimizer: Any, version: int, step: int) -> tuple[Params, Any]:
    """The inverse, for a state like `optimizer`."""
    stored = traverse_util.flatten_dict(items.get("optimizer", {}))

    def array(path: tuple[Any, ...], like: Any) -> jax.Array:
        if own := _stored_path(path, version):
            return stored[own]
        return jax.make_array_from_callback((), like.sharding, lambda _: like.dtype.type(step))

    own = {OWN: items[OWN]} if OWN in items else {}
    return items["params"] | own, jax.tree.map_with_path(array, optimizer)


def _stored_path(path: tuple[Any, ...], version: int) -> tuple[str, ...]:
    """Where a leaf of optax's state is kept. Empty if it is not."""
    names = tuple(jax.tree_util.keystr((step,), simple=True) for step in path)
    if version > 1:
        return names
    # Version 1 has only Adam's `mu` and `nu`, at the top. Its count is the checkpoint's step.
    return next((names[i:] for i, name in enumerate(names) if name in ("mu", "nu")), ())
