"""The keys of a config that tell one run from another."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from bert_jax.config.checks import (
    changed_values,
    checked,
    find_key,
    model_keys,
    named_models,
)
from bert_jax.config.registry import values_of
from bert_jax.config.schema import flatten, key_names
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.tasks.pretraining import Pretraining
from bert_jax.training.callbacks import Callback
from bert_jax.training.setup import stage_of

DATA_PATHS = ("data.path", "data.train", "data.dev")


def stated_values(config: ConfigDict) -> dict[str, Any]:
    """The keys that affect the results, less those at their defaults: a new key renames no run."""
    values = changed_values(config)
    if stage_of(config) is Pretraining and config.init_from is None:
        own = Architecture.from_config(config.model)
        for name in set(own.fixed_by_weights()) & set(values) - {"model.vocab_size"}:
            if _is_derived_anyway(config, name, own):
                del values[name]
    return values


def distinguishing(config: ConfigDict) -> dict[str, Any]:
    """Those, and the resumable keys that can still change a planned run's result."""
    names = [*model_keys(), *DATA_PATHS]
    names += ["eval.every"] if config.task else []
    values = flatten(config)
    if values["eval.standard_tokens"] != find_key("eval.standard_tokens").default:
        names.append("eval.standard_tokens")
    if callbacks := users_callbacks(values):
        values["train.callbacks"] = callbacks
        names += ["train.callbacks", "train.log_every", "eval.every"]  # when, and on what, they act
        names += [n for c in callbacks for n in key_names(Callback.slot.parts[c].cls).values()]
    return stated_values(config) | {n: values[n] for n in names if values[n] is not None}


def users_callbacks(values: Mapping[str, Any]) -> list[str]:
    """The callbacks of a flattened config that are not built in. They need not be imported."""
    return [n for n in values["train.callbacks"] or () if Callback.slot.origin_key(n) in values]


def settings_of(config: ConfigDict) -> dict[str, Any]:
    """The distinguishing keys and a new model's shape, less the paths, which may move."""
    values = distinguishing(config)
    if stage_of(config) is Pretraining and not named_models(config):
        values |= values_of(Architecture.from_config(config.model))
    left_out = {*model_keys(), *DATA_PATHS, "model.vocab_size"}
    return {name: value for name, value in values.items() if name not in left_out}


def _is_derived_anyway(config: ConfigDict, name: str, arch: Architecture) -> bool:
    try:
        return Architecture.from_config(checked(config, {name: None}).model) == arch
    except InputError:
        return False
