"""Parts: the classes that a config chooses by name, built in or from a user's own file."""

import dataclasses
import pathlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from bert_jax.config import schema
from bert_jax.config.code_digest import Code
from bert_jax.config.kinds import NAME
from bert_jax.config.schema import KEYS, Config, Key, Scope, flatten, key_names, value_at
from bert_jax.errors import InputError

T = TypeVar("T")

# Stored beside the settings of a user's part, so an error can say what to import.
DEFINED_IN = "defined_in"
_INTERACTIVE = "__main__"


@dataclasses.dataclass(frozen=True)
class Part:
    """A class with its settings. Calling the part makes an instance."""

    name: str
    cls: type
    defined_in: str | None = None  # None if it is built in
    arguments: tuple[tuple[str, Any], ...] = ()
    code: Code | None = dataclasses.field(default=None, repr=False, compare=False)  # if not ours

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.cls(*args, **dict(self.arguments) | kwargs)


@dataclasses.dataclass(frozen=True, eq=False)
class Slot:
    """A config key whose value names a part. The parts' base class stores it as `slot`."""

    key: str
    section: str  # A part's own keys are in `section.NAME`.
    scope: Scope = Scope.RUN  # the default scope of those keys
    per_phase_key: str | None = None  # another key that names such parts, one for each phase
    parts: dict[str, Part] = dataclasses.field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        SLOTS[self.key] = self

    def names_in(self, values: Mapping[str, Any]) -> set[str]:
        """Returns the names of the parts that a flattened config chooses for this slot."""
        stated = (values.get(key or "") for key in (self.key, self.per_phase_key))
        lists = (value if isinstance(value, list | tuple) else [value] for value in stated)
        return {name for names in lists for name in names if isinstance(name, str)}

    def origin_key(self, name: str) -> str:
        """Returns the key that records which module defines a user's part."""
        return f"{self.section}.{name}.{DEFINED_IN}"

    def find(self, name: str, config: Config | None = None) -> Part:
        """Returns the part called `name`, with its settings read from the config."""
        schema.load_built_ins()
        config = config or {}
        if name not in self.parts:
            raise self.not_found(name, value_at(config, self.origin_key(name)))
        part = self.parts[name]
        arguments = (*part.arguments, *_arguments(part.cls, config).items())
        return dataclasses.replace(part, arguments=arguments)

    def not_found(self, name: str, module: str | None = None) -> InputError:
        if module is None:
            known = f"There are {', '.join(self.parts)}. " if self.parts else ""
            return InputError(
                f"There is no {self.key} {name!r}. {known}For a part of your own, import its file "
                "first, or pass --import=FILE."
            )
        flag = module if "." in module else f"{module}.py"
        hint = f"First `import {module}`, or pass --import={flag}"
        if module == _INTERACTIVE:
            hint = "It was defined in a notebook: run that cell, or pass --import=FILE."
        return InputError(f"{self.key} is {name!r}, whose code is not stored with a run. {hint}")


SLOTS: dict[str, Slot] = {}


def register(name: str, **arguments: Any) -> Callable[[type[T]], type[T]]:
    """Lets a config choose a class by `name`. The base class's `slot` says under which key.

    Its `key` fields become config keys, such as `optimizer.NAME.FIELD`. The `arguments` go to its
    constructor, so one class can serve several names.
    """

    def decorate(cls: type[T]) -> type[T]:
        if not isinstance(slot := getattr(cls, "slot", None), Slot):
            raise InputError(f"{cls.__name__} extends no part's base class. See docs/extending.md.")
        part = Part(name, _as_dataclass(cls), _module_of(cls), tuple(arguments.items()))
        section = f"{slot.section}.{name}"
        if part.defined_in is not None:
            part = dataclasses.replace(part, code=Code(cls, arguments))
            _claim_name(slot, part, section)
            KEYS[slot.origin_key(name)] = Key(
                part.defined_in, NAME, "Its module.", Scope.RESUMABLE, owner=cls, of_part=True
            )
        slot.parts[name] = part
        return schema.declare(cls, section, slot.scope, of_part=True)

    return decorate


def code_fingerprints(config: Config) -> dict[str, str]:
    """Returns a digest of the code of each user's part that is chosen and imported."""
    values = flatten(config)
    return {
        f"the code of {slot.section}.{name}": code.digest()
        for slot in SLOTS.values()
        if slot.scope is not Scope.RESUMABLE
        for name in sorted(slot.names_in(values) & set(slot.parts))
        if (code := slot.parts[name].code)
    }


def read(cls: type[T], config: Config, **others: Any) -> T:
    """Returns a `cls` filled from the config. A field that names a part gets the `Part`."""
    return cls(**_arguments(cls, config) | others)


def values_of(instance: Any) -> dict[str, Any]:
    """Returns the config values of a dataclass and of its parts. It is the inverse of `read`."""
    names = key_names(type(instance))
    return dict(_values(names, {field: getattr(instance, field) for field in names}))


def _values(names: dict[str, str], fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for field, name in names.items():
        if isinstance(value := fields[field], Part):
            yield name, value.name
            defaults = {f.name: f.default for f in dataclasses.fields(value.cls)}
            yield from _values(key_names(value.cls), defaults | dict(value.arguments))
        else:
            yield name, value


def _arguments(cls: type, config: Config) -> dict[str, Any]:
    arguments = {}
    for field, name in key_names(cls).items():
        value = value_at(config, name)
        if value is not None or KEYS[name].scope is not Scope.WEIGHTS:
            is_part = name in SLOTS and isinstance(value, str)
            arguments[field] = SLOTS[name].find(value, config) if is_part else value
    return arguments


def _as_dataclass(cls: type) -> type:
    if "__dataclass_fields__" in vars(cls):  # Flax modules are dataclasses already.
        return cls
    base = getattr(cls, "__dataclass_params__", None)
    return dataclasses.dataclass(cls, frozen=bool(base and base.frozen), eq=False, kw_only=True)


def _claim_name(slot: Slot, part: Part, section: str) -> None:
    """Raises if the name is invalid or taken, and drops the keys of an earlier registration.

    A file may register its part again, as when a notebook's cell is run twice.
    """
    keys = schema.all_keys()
    if not part.name.isidentifier() or section in keys:
        raise InputError(f"{part.name!r} cannot name a part. Use another word, with _ for spaces.")
    for other in (s.parts.get(part.name) for s in SLOTS.values() if s.section == slot.section):
        modules = {other.defined_in, part.defined_in} if other else set()
        if other and (None in modules or len(modules - {_INTERACTIVE}) > 1):
            raise InputError(
                f"{other.defined_in or 'bert_jax'} already has a part named {part.name!r}. "
                "Choose another name."
            )
    for name in [name for name in keys if name.startswith(f"{section}.")]:
        if not issubclass(part.cls, keys[name].owner or object):
            del keys[name]


def _module_of(cls: type) -> str | None:
    """Returns the module to import to get the class, or None if it is built in."""
    if cls.__module__.startswith("bert_jax."):
        return None
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    was_run = cls.__module__ in ("__main__", "<run_path>")
    return pathlib.Path(file).stem if was_run and file else cls.__module__
