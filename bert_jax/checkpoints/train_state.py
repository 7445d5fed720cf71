"""How a run's arrays are laid out in a checkpoint's items, in each version of the format."""

from typing import Any

import jax
from flax import traverse_util

from bert_jax.model.weights import Params
from bert_jax.tasks.objectives.objective import CONSTANTS, OBJECTIVE_WEIGHTS

Items = dict[str, Params]  # by name, each nested dicts of arrays
Arrays = tuple[Params, Any, Any]  # the weights, and the states of the optimizer and the objective
_STATES = ("optimizer", "objective_state")


def to_items(arrays: Arrays, version: int) -> Items:
    """`params` holds the delivered model alone, so that it opens without the objective's code."""
    params, *states = arrays
    model = {part: x for part, x in params.items() if part not in (OBJECTIVE_WEIGHTS, CONSTANTS)}
    items = {"params": model, OBJECTIVE_WEIGHTS: params.get(OBJECTIVE_WEIGHTS)}
    for name, state in zip(_STATES, states, strict=True):
        flat = {_stored_path(path, version): x for path, x in jax.tree.leaves_with_path(state)}
        items[name] = traverse_util.unflatten_dict({path: x for path, x in flat.items() if path})
    return {name: tree for name, tree in items.items() if tree}  # Orbax refuses an empty item.


def from_items(items: Items, like: Arrays, version: int, step: int) -> Arrays:
    """The inverse of `to_items`, for states that are nested as those in `like` are."""

    def restored(name: str, state: Any) -> Any:
        stored = traverse_util.flatten_dict(items.get(name, {}))

        def array(path: tuple[Any, ...], leaf: Any) -> jax.Array:
            if stored_path := _stored_path(path, version):
                return stored[stored_path]
            return jax.make_array_from_callback((), leaf.sharding, lambda _: leaf.dtype.type(step))

        return jax.tree.map_with_path(array, state)

    objectives = {name: items[name] for name in items.keys() & {OBJECTIVE_WEIGHTS}}
    optimizer, objective_state = map(restored, _STATES, like[1:])
    return items["params"] | objectives, optimizer, objective_state


def _stored_path(path: tuple[Any, ...], version: int) -> tuple[str, ...]:
    """Where a leaf of a state is kept. Empty if it is not."""
    names = tuple(jax.tree_util.keystr((step,), simple=True) for step in path)
    if version > 1:
        return names
    # Version 1 has only Adam's `mu` and `nu`, at the top. Its count is the checkpoint's step.
    return next((names[i:] for i, name in enumerate(names) if name in ("mu", "nu")), ())
