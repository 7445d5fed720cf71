"""Whole configs: the defaults, and checking one against the declared keys."""

import difflib
import logging
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from bert_jax.config.kinds import MODEL
from bert_jax.config.registry import DEFINED_IN, SLOTS, Slot
from bert_jax.config.schema import (
    FINETUNING,
    PRETRAINING,
    Config,
    Key,
    Scope,
    all_keys,
    assign,
    flatten,
    key_names,
    value_at,
)
from bert_jax.errors import InputError

log = logging.getLogger(__name__)


def defaults() -> ConfigDict:
    """A locked config that holds every key's default, those of all registered parts too."""
    return _locked({name: key.default for name, key in all_keys().items()})


def checked(config: Config, changes: Mapping[str, Any] = {}) -> ConfigDict:
    """A locked copy with `changes` made, absent keys at their defaults and every value checked.

    It has the keys of the parts that it names, and of no others.
    """
    keys, stated = all_keys(), {**_with_later_keys(flatten(config)), **changes}
    # A stored config may name a part that is not imported. Its settings wait for whoever needs it.
    unloaded = tuple(f"{slot.section}." for slot in SLOTS.values() if _is_unloaded(slot, stated))
    kept = {n: value for n, value in stated.items() if n not in keys and n.startswith(unloaded)}
    values = {name: key.default for name, key in keys.items()}
    values |= {name: _converted(name, value) for name, value in stated.items() if name not in kept}
    if values["masking.mask"] + values["masking.random"] > 1 + 1e-9:
        raise InputError("masking.mask and masking.random add up to more than 1.")
    in_use = {*_keys_of_chosen_parts(values), *(n for n in stated if n.startswith(unloaded))}
    for name, key in keys.items():
        if key.read_in not in (None, run_kind(values)):
            _refuse_unless_default(name, values[name], f"in {run_kind(values)}")
        elif key.of_part and name not in in_use:
            slot: Slot = key.owner.slot  # type: ignore[union-attr]
            _refuse_unless_default(
                name, values.pop(name), f"while {slot.key} is {values[slot.key]}"
            )
    return _locked(values | kept)


def checked_stored(config: Config) -> ConfigDict:
    """`checked` for what a run has stored, which may have the keys of a feature that is gone.

    Such a key is dropped, unless it is one of the model's and is set.
    """
    keys, stated = all_keys(), flatten(config)
    parts = tuple(f"{slot.section}.{n}." for slot in SLOTS.values() for n in slot.names_in(stated))
    is_gone = [name for name in stated if not (name in keys or name.startswith(parts))]
    for name in is_gone:
        if stated[name] is None or not name.startswith("model."):
            del stated[name]
    return checked(stated)


def find_key(name: str) -> Key:
    if name not in (keys := all_keys()):
        # The same name in another section is the likeliest slip.
        moved = [known for known in keys if known.split(".")[-1] == name.split(".")[-1]]
        near = difflib.get_close_matches(name, moved or keys, n=1, cutoff=0 if moved else 0.8)
        hint = f"Did you mean {near[0]}?" if near else "docs/configs.md lists the keys."
        raise InputError(f"There is no config key {name}. {hint}")
    return keys[name]


def values_in_scope(config: Config, *scopes: Scope) -> dict[str, Any]:
    keys = all_keys()
    return {n: v for n, v in flatten(config).items() if n in keys and keys[n].scope in scopes}


def changed_values(config: Config) -> dict[str, Any]:
    """The keys that affect the results and are not at their defaults."""
    keys = all_keys()
    return {
        name: value
        for name, value in flatten(config).items()
        if name not in keys
        or (keys[name].scope is not Scope.RESUMABLE and value != keys[name].default)
    }


def model_keys() -> list[str]:
    """The keys that name a model, such as `init_from`."""
    return [name for name, key in all_keys().items() if key.kind is MODEL]


def run_kind(config: Config) -> str:
    return PRETRAINING if config["task"] is None else FINETUNING


def refuse_shadowed_keys(config: Config, changed: Collection[str]) -> None:
    """For keys that are known to have been set on purpose, as on the command line."""
    for name, message in _shadowed_keys(config):
        if name in changed:
            raise InputError(f"{name} would have no effect, {message}")


def warn_of_shadowed_keys(config: Config) -> None:
    """Only a warning, since the value may be that of a recipe that the config builds on."""
    for name, message in _shadowed_keys(config):
        if value_at(config, name) != find_key(name).default:
            log.warning("%s has no effect, %s", name, message)


def _shadowed_keys(config: Config) -> Iterator[tuple[str, str]]:
    values = flatten(config)
    for name, key in all_keys().items():
        if key.shadows and values[key.shadows] is not None:
            value = values[name]
            if None not in (value if isinstance(value, tuple) else (value,)):
                yield key.shadows, f"because {name} is {value}. Change that key, or set it to None."


def _with_later_keys(values: dict[str, Any]) -> dict[str, Any]:
    """In a stored config from before these two keys, `model.pooler=none` stood for them too."""
    is_whole = "model.pooling" in values
    if is_whole and values.get("model.pooler") == "none":
        return {"model.mlm_transform": False, "model.output_bias": False} | values
    return values


def _converted(name: str, value: Any) -> Any:
    key = find_key(name)
    if value is None and (key.optional or key.default is None):
        return None
    try:
        return key.kind.convert(value)
    except ValueError:
        raise InputError(f"{name} must be {key.kind.description}, not {value!r}.") from None


def _is_unloaded(slot: Slot, stated: Mapping[str, Any]) -> bool:
    unknown = [name for name in slot.names_in(stated) if name not in slot.parts]
    for name in unknown:
        if slot.origin_key(name) not in stated:
            raise slot.not_found(name)
    return bool(unknown)


def _keys_of_chosen_parts(values: Mapping[str, Any]) -> Iterator[str]:
    for slot in SLOTS.values():
        for name in slot.names_in(values) & set(slot.parts):
            yield slot.origin_key(name)
            yield from key_names(slot.parts[name].cls).values()


def _refuse_unless_default(name: str, value: Any, where: str) -> None:
    if value != find_key(name).default and not name.endswith(f".{DEFINED_IN}"):
        raise InputError(f"{name} is {value!r}, but it has no effect {where}.")


def _locked(values: Mapping[str, Any]) -> ConfigDict:
    config = ConfigDict(type_safe=False)
    for name, value in values.items():
        assign(config, name, value)
    return config.lock()
