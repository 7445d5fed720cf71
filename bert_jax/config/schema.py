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
    """What ties a key to its value."""

    WEIGHTS = "weights"  # Inherited from `init_from`, and never changed in a run.
    STATE = "state"  # Never changed in a run: its checkpoints would mean something else.
    RUN = "run"  # Changes the results, so resuming with another value needs --accept_changes.
    RESUMABLE = "resumable"  # May differ when a run resumes.


@dataclasses.dataclass(frozen=True)
class Key:
    default: Any  # of the ConfigDict
    kind: Kind
    meaning: str
    scope: Scope
    optional: bool = False  # whether None is allowed, although the default is not None
    shadows: str | None = None  # a key that has no effect once this one is set
    read_in: str | None = None  # PRETRAINING or FINETUNING, if only that kind of run reads it
    owner: type | None = None  # the dataclass that declares it
    of_part: bool = False  # whether it is read only if a chosen part is or extends its owner


KEYS: dict[str, Key] = {}  # Complete only through `all_keys`.
# The package's top adds one, since the modules that declare keys lie above this one.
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
    """A dataclass field that is also a config key.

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
    """Adds the keys of `cls`. Those that it inherits keep the names that they have."""
    for field in _key_fields(cls):
        if _name_of(field) is not None:
            continue
        own_section, own_scope = field.metadata["section"], field.metadata["scope"] or scope
        name = ".".join(filter(None, [section if own_section is None else own_section, field.name]))
        # None lets the config tell "as in init_from" from a value that was asked for.
        default = None if own_scope is Scope.WEIGHTS else field.default
        KEYS[name] = Key(default, scope=own_scope, owner=cls, **field.metadata["key"], **facts)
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
    """The config key of each field that has one."""
    return {field.name: name for field in _key_fields(cls) if (name := _name_of(field))}


def value_at(config: Config, name: str) -> Any:
    """The value of a key, or its default if the config does not have it."""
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
    """The values by dotted name."""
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
