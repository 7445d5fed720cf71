"""A shallower copy of a model, from which a student starts."""

import dataclasses

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config.checks import checked
from bert_jax.errors import InputError
from bert_jax.model import BertModule


def with_fewer_layers(model: SavedModel, count: int | None) -> SavedModel:
    """The model with `count` evenly spaced layers, from the first. By default, every other one."""
    depth = model.module.arch.num_layers
    if (count := count or -(-depth // 2)) > depth:
        raise InputError(f"model.num_layers is {count}, but {model.source} has only {depth}.")
    arch, theirs = model.module.arch, model.params["encoder"]
    deep, shallow = (
        BertModule(dataclasses.replace(arch, num_layers=n)).part("encoder") for n in (depth, count)
    )
    encoder = shallow.params_from(deep, theirs, [n * depth // count for n in range(count)])
    return dataclasses.replace(
        model,
        config=checked(model.config, {"model.num_layers": count}),
        params=model.params | {"encoder": encoder},
    )
