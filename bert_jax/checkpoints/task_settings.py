"""The settings by which a model reads its input, in the `bert_jax` part of an export's config."""

from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config.checks import checked
from bert_jax.config.kinds import NATURAL
from bert_jax.config.registry import values_of
from bert_jax.config.schema import flatten, key_names
from bert_jax.model import Architecture
from bert_jax.tasks.supervised.base import Supervised, find_task
from bert_jax.tasks.supervised.base.setup import InputSettings

INPUT_KEYS = ("curriculum.seq_lengths", "curriculum.fractions", *key_names(InputSettings).values())
_SECTION = "bert_jax"  # of config.json
_PROBLEM_TYPES = {"multi_label_classification": "data.multi_label", "regression": "data.regression"}


def keys_of_task(task: str | None) -> list[str]:
    """Returns the config keys that a task declares or inherits."""
    part = Supervised.slot.parts.get(task or "")
    return [*key_names(part.cls).values()] if part else []


def is_input_key(name: str, task: str | None) -> bool:
    return name in (*INPUT_KEYS, *keys_of_task(task)) or name.startswith(f"data.{task}.")


def for_export(model: SavedModel) -> dict[str, Any]:
    lengths = {"trained_length": model.trained_length}
    if (task := model.config.task) is None:
        return (
            {_SECTION: lengths} if model.trained_length < model.config.model.max_positions else {}
        )
    values = {k: v for k, v in flatten(model.config).items() if is_input_key(k, task)}
    values = {k: v for k, v in values.items() if k not in find_task(task).keys_of_the_data}
    exported: dict[str, Any] = {
        _SECTION: {"task": task, **values, **lengths, "null_threshold": model.null_threshold}
    }
    kind = next((name for name, key in _PROBLEM_TYPES.items() if values[key]), None)
    return exported | ({"problem_type": kind} if kind else {})


def length_for_export(model: SavedModel) -> int:
    """Returns the length to which other libraries should cut a text, as `predict` does."""
    if model.config.task and "classifier" in model.module.heads:
        return min(model.config.curriculum.seq_lengths[0], model.max_length)
    return model.max_length


def from_problem_type(
    theirs: dict[str, Any], arch: Architecture, heads: Sequence[str]
) -> dict[str, Any]:
    """Returns our keys for a released classifier of several labels, or of numbers."""
    key = _PROBLEM_TYPES.get(str(theirs.get("problem_type")))
    if key is None or "classifier" not in heads or _SECTION in theirs:
        return {}
    lengths = {"curriculum.seq_lengths": (arch.max_positions,), "curriculum.fractions": (1.0,)}
    return {"task": "classify", str(key): True, **lengths}


def from_export(theirs: dict[str, Any], arch: Architecture) -> tuple[ConfigDict, dict[str, Any]]:
    """Returns the model's config, and the other fields of its `SavedModel` that are stored."""
    stored = dict(theirs.get(_SECTION) or {})
    values = {k: v for k, v in stored.items() if k == "task" or is_input_key(k, stored.get("task"))}
    length = NATURAL.convert(stored.get("trained_length", 0))
    fields = {
        "null_threshold": float(stored.get("null_threshold", 0)),
        "trained_length": min(length, arch.max_positions),
    }
    return checked(values_of(arch), values), fields
