"""Reading `--config=FILE:VARIANT` and `--config.KEY=VALUE`."""

import ast
import importlib.resources
import os
import pathlib
import runpy
import traceback
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from ml_collections import ConfigDict

from bert_jax import config as config_keys
from bert_jax.curriculum import PER_PHASE_KEYS
from bert_jax.errors import InputError

Returned = TypeVar("Returned")


def load_config(name: str, overrides: Mapping[str, str] = {}) -> ConfigDict:
    """Runs `configs/pretrain.py:base`, or the shipped `pretrain:base`, and applies overrides."""
    config = run_config_file(name, ConfigDict)
    # In place, so that values which the file derives through `get_ref` follow.
    with config.unlocked(), config.ignore_type():
        for key, value in parse_overrides(overrides).items():
            config_keys.assign(config, key, value)
    config = config_keys.checked(config)
    refuse_idle_changes(config, overrides)
    return config


def run_config_file(name: str, expected: type[Returned]) -> Returned:
    file, _, variant = name.partition(":")
    path = _find(file)
    try:
        get_config = runpy.run_path(path).get("get_config")
        if get_config is None:
            raise InputError(f"{path} defines no get_config().")
        config = get_config(variant) if variant else get_config()
    except InputError:
        raise
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
        where = f"{path}:{lines[-1]}" if lines else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from None
    if not isinstance(config, expected):
        raise InputError(
            f"{path}: get_config() must return a {expected.__name__} for this verb, not a "
            f"{type(config).__name__}. `sweep` takes an Experiment, and other verbs a ConfigDict."
        )
    return config


def parse_overrides(overrides: Mapping[str, str]) -> dict[str, Any]:
    return {
        key: parse_value(text, config_keys.find_key(key).kind) for key, text in overrides.items()
    }


def _find(file: str) -> str:
    if os.path.isfile(path := os.path.expanduser(file)):
        return path
    folder = pathlib.Path(str(importlib.resources.files("bert_jax.configs")))
    shipped = {p.stem: p for p in sorted(folder.rglob("[!_]*.py")) if p.stem != "scales"}
    if (name := file.removeprefix("ablations/")) not in shipped:
        raise InputError(
            f"--config: {file} is neither a file nor a shipped config ({', '.join(shipped)})."
        )
    return str(shipped[name])


def parse_value(text: str, kind: config_keys.Kind) -> Any:
    if kind.item is None:
        return _parse_scalar(text, kind)
    items = text.strip().strip("()[]").rstrip(", ").split(",")
    values = tuple(_parse_scalar(item.strip(" '\""), kind.item) for item in items)
    return None if values == (None,) else values


def _parse_scalar(text: str, kind: config_keys.Kind) -> Any:
    if text in ("None", "none"):
        return None
    if kind.type is str:
        return text
    if kind.type is bool:
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text  # The key's check words the error.


def refuse_idle_changes(config: ConfigDict, changed: Collection[str]) -> None:
    """A key that another key shadows may have a default, but may not be set on purpose."""
    if "train.epochs" in changed and None not in (config.train.steps, config.train.epochs):
        raise InputError(
            f"train.epochs would have no effect, because train.steps is {config.train.steps}. "
            "Set one of them to None."
        )
    for name, plural in PER_PHASE_KEYS.items():
        values = config.curriculum[plural]
        if f"train.{name}" in changed and values is not None and None not in values:
            raise InputError(
                f"train.{name} would have no effect, because curriculum.{plural} is {values}. "
                "Change that key, or set it to None."
            )
