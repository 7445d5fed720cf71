"""The mean of several models' weights, as one model."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.sources import open_model
from bert_jax.errors import InputError
from bert_jax.inference.predictor import texts_per_record
from bert_jax.storage import files


def average_models(sources: Iterable[files.PathLike]) -> SavedModel:
    """Returns the mean, with the config of the last model. It opens one model at a time."""
    names = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if len(names) < 2:
        raise InputError(
            "Averaging takes two or more models. A workdir stands for one step, so name each of "
            "its steps as WORKDIR/checkpoints/STEP."
        )
    last = open_model(names[-1])
    totals = jax.tree.map(lambda weight: np.array(weight, np.float64), last.params)
    threshold, trained_length = last.null_threshold, last.trained_length
    for name in names[:-1]:
        model = open_model(name)
        _check_alike(model, last)
        jax.tree.map(lambda total, weight: np.add(total, weight, out=total), totals, model.params)
        threshold += model.null_threshold
        trained_length = min(trained_length, model.trained_length)
        del model  # Before the next is read.
    return dataclasses.replace(
        last,
        source=f"the mean of {', '.join(os.fspath(name) for name in names)}",
        params=jax.tree.map(lambda total: (total / len(names)).astype(np.float32), totals),
        null_threshold=threshold / len(names),
        trained_length=trained_length,
        steps=(),
    )


def _check_alike(model: SavedModel, other: SavedModel) -> None:
    refusal = f"Cannot average {model.source} and {other.source}, which differ in"
    if model.tokenizer != other.tokenizer:
        difference = model.tokenizer.difference_from(other.tokenizer)
        raise InputError(f"{refusal} their vocabulary: {difference}.")
    ours, theirs = _facts(model), _facts(other)
    for name in ours | theirs:
        if (a := ours.get(name)) != (b := theirs.get(name)):
            raise InputError(f"{refusal} {name}: {a!s:.200} and {b!s:.200}.")


def _facts(model: SavedModel) -> dict[str, Any]:
    """Returns all that decides what a weight means, by the name that a message gives it."""
    shapes = {
        f"the shape of {jax.tree_util.keystr(path, simple=True, separator='/')}": weight.shape
        for path, weight in jax.tree.leaves_with_path(model.params)
    }
    return {
        **model.module.arch.fixed_by_weights(),
        "their readout": model.module.readout,
        "their heads": model.module.heads,
        "their labels": model.labels,
        "data.multi_label": bool(model.config.data.multi_label),
        "the number of texts in an example": texts_per_record(model),
        **shapes,
    }
