"""Declaring config keys.

A key is one field of the dataclass that reads it:

    @settings("masking")
    class Masking:
        rate: float = key(0.15, FRACTION, "Fraction of the tokens that are targets.")
"""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar, dataclass_transform

from ml_collections import ConfigDict

from bert_jax.config.kinds import Kind

T = TypeVar("T")
Config: TypeAlias = ConfigDict | Mapping[str, Any]

PRETRAINING, FINETUNING = "pre-training", "fine-tuning"


class Scope(enum.Enum):
    """When a key's value may change."""

    WEIGHTS = "weights"  # Inherited from `init_from`, and never changed in a run.
    STATE = "state"  # Never changed in a run: its checkpoints would mean something else.
    RUN = "run"  # Changes the results, so resuming with another value needs --accept_changes.
    RESUMABLE = "resumable"  # May differ when a run resumes.


@dataclasses.dataclass(frozen=True)
class Key:
    default: Any  # None for a WEIGHTS key, whatever the field's default
    kind: Kind
    meaning: str
    scope: Scope
    optional: bool = False  # whether None is allowed, although the default is not None
    shadows: str | None = None  # a key that has no effect once this one is set
    read_in: str | None = None  # PRETRAINING or FINETUNING, if only that kind of run reads it
    owner: type | None = None  # the dataclass that declares it
    of_part: bool = False  # If so, it is read only when its owner, or a subclass, is a chosen part.


KEYS: dict[str, Key] = {}  # Use `all_keys`, which first loads the built-in keys.
# bert_jax/__init__.py adds the loader, since this module may not import those that declare keys.
BUILT_IN_LOADERS: list[Callable[[], None]] = []


def key(
    default: Any,
    kind: Kind,
    meaning: str,
    *,
    scope: Scope | None = None,
    optional: bool = False,
    shadows: str | None = None,
    section: str | None = None,
) -> Any:
    """Returns a dataclass field that is also a config key.

    Args:
      default: its value if the config says nothing.
      kind: the values that it accepts.
      meaning: a sentence for the docs.
      scope: by default WEIGHTS in a model, and RUN elsewhere.
      optional: allows None, although the default is not None.
      shadows: the full name of a key that has no effect once this one is set.
      section: where it goes in the config, if not with the other keys of its class.
    """
    facts = {"kind": kind, "meaning": meaning, "optional": optional, "shadows": shadows}
    return dataclasses.field(
        default=default, metadata={"key": facts, "scope": scope, "section": section}
    )


@dataclass_transform(frozen_default=True)
def settings(
    section: str, scope: Scope = Scope.RUN, read_in: str | None = None, of_part: bool = False
) -> Callable[[type[T]], type[T]]:
    """Makes a frozen dataclass whose `key` fields are in `section` of the config."""

    def decorate(cls: type[T]) -> type[T]:
        return declare(
            dataclasses.dataclass(frozen=True)(cls),
            section,
            scope,
            read_in=read_in,
            of_part=of_part,
        )

    return decorate


def declare(cls: type[T], section: str, scope: Scope, **facts: Any) -> type[T]:
    """Registers the `key` fields of `cls`. Inherited fields keep their existing key names."""
    for field in _key_fields(cls):
        if _name_of(field) is not None:
            continue
        key_section = section if field.metadata["section"] is None else field.metadata["section"]
        key_scope = field.metadata["scope"] or scope
        name = f"{key_section}.{field.name}" if key_section else field.name
        # None means "as in init_from", which must differ from any value that a user sets.
        default = None if key_scope is Scope.WEIGHTS else field.default
        KEYS[name] = Key(default, scope=key_scope, owner=cls, **field.metadata["key"], **facts)
        field.metadata["key"]["name"] = name
    return cls


def load_built_ins() -> None:
    """Registers the built-in keys and parts, if that has not happened yet."""
    while BUILT_IN_LOADERS:
        BUILT_IN_LOADERS.pop()()


def all_keys() -> dict[str, Key]:
    load_built_ins()
    return KEYS


def key_names(cls: type) -> dict[str, str]:
    """Maps each `key` field of `cls` to the dotted name of its config key."""
    return {field.name: name for field in _key_fields(cls) if (name := _name_of(field))}


def value_at(config: Config, name: str) -> Any:
    """Returns the value of a key, or its default if the config does not have it."""
    value: Any = config
    for step in name.split("."):
        if step not in value:
            return KEYS[name].default if name in KEYS else None
        value = value[step]
    return value


def assign(config: ConfigDict, name: str, value: Any) -> None:
    """Sets a key by its dotted name."""
    *sections, field = name.split(".")
    for section in sections:
        if section not in config:
            config[section] = ConfigDict(type_safe=False)
        config = config[section]
    config[field] = value


def flatten(config: Config) -> dict[str, Any]:
    """Returns the config's values by dotted name."""
    flat = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat.update({f"{name}.{inner}": leaf for inner, leaf in flatten(value).items()})
        else:
            flat[name] = value
    return flat


def _key_fields(cls: type) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(cls) if "key" in field.metadata]


def _name_of(field: dataclasses.Field) -> str | None:
    return field.metadata["key"].get("name")
