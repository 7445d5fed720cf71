"""A shallower copy of a model, from which a student starts."""

import dataclasses

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config.checks import checked
from bert_jax.errors import InputError


def with_fewer_layers(model: SavedModel, count: int | None) -> SavedModel:
    """Evenly spaced layers, from the first on. By default, every other one."""
    depth = model.module.arch.num_layers
    if (count := count or -(-depth // 2)) > depth:
        raise InputError(f"model.num_layers is {count}, but {model.source} has only {depth}.")
    theirs = model.params["encoder"]
    encoder = {name: part for name, part in theirs.items() if not name.startswith("layer_")}
    encoder |= {f"layer_{n}": theirs[f"layer_{n * depth // count}"] for n in range(count)}
    return dataclasses.replace(
        model,
        config=checked(model.config, {"model.num_layers": count}),
        params=model.params | {"encoder": encoder},
    )
