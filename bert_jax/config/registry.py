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

# Stored beside a user's part's settings, so that a message can say what to import.
DEFINED_IN = "defined_in"
_INTERACTIVE = "__main__"


@dataclasses.dataclass(frozen=True)
class Part:
    """A class with its settings. Calling it makes an instance."""

    name: str
    cls: type
    defined_in: str | None = None  # None if it is built in
    arguments: tuple[tuple[str, Any], ...] = ()
    code: Code | None = dataclasses.field(default=None, repr=False, compare=False)  # a user's

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.cls(*args, **dict(self.arguments) | kwargs)


@dataclasses.dataclass(frozen=True, eq=False)
class Slot:
    """A key whose value names a part. The parts' base class has it as `slot`."""

    key: str
    section: str  # A part's own keys are in `section.NAME`.
    scope: Scope = Scope.RUN  # of those keys, unless they say otherwise
    per_phase_key: str | None = None  # another key that names such parts, one for each phase
    parts: dict[str, Part] = dataclasses.field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        SLOTS[self.key] = self

    def names_in(self, values: Mapping[str, Any]) -> set[str]:
        """The parts that a flat config names."""
        stated = (values.get(key or "") for key in (self.key, self.per_phase_key))
        lists = (value if isinstance(value, list | tuple) else [value] for value in stated)
        return {name for names in lists for name in names if isinstance(name, str)}

    def origin_key(self, name: str) -> str:
        return f"{self.section}.{name}.{DEFINED_IN}"

    def find(self, name: str, config: Config | None = None) -> Part:
        """The part, with its settings from the config."""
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
        cure = f"First `import {module}`, or pass --import={flag}"
        if module == _INTERACTIVE:
            cure = "It was defined in a notebook: run that cell, or pass --import=FILE."
        return InputError(f"{self.key} is {name!r}, whose code is not stored with a run. {cure}")


SLOTS: dict[str, Slot] = {}


def register(name: str, **arguments: Any) -> Callable[[type[T]], type[T]]:
    """Lets a config choose a class by `name`. Its base class says under which key.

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
            _make_room(slot, part, section)
            KEYS[slot.origin_key(name)] = Key(
                part.defined_in, NAME, "Its module.", Scope.RESUMABLE, owner=cls, of_part=True
            )
        slot.parts[name] = part
        return schema.declare(cls, section, slot.scope, of_part=True)

    return decorate


def code_fingerprints(config: Config) -> dict[str, str]:
    """A digest of the code of each of the user's parts that the config names, if imported."""
    values = flatten(config)
    return {
        f"the code of {slot.section}.{name}": code.digest
        for slot in SLOTS.values()
        if slot.scope is not Scope.RESUMABLE
        for name in sorted(slot.names_in(values) & set(slot.parts))
        if (code := slot.parts[name].code)
    }


def read(cls: type[T], config: Config, **others: Any) -> T:
    """A dataclass, filled from the config. A field that names a part gets the `Part`."""
    return cls(**_arguments(cls, config) | others)


def values_of(instance: Any) -> dict[str, Any]:
    """The inverse of `read`: the config keys of a dataclass and of its parts."""
    names = key_names(type(instance))
    return dict(_values(names, {field: getattr(instance, field) for field in names}))


def _values(names: dict[str, str], fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for field, name in names.items():
        if isinstance(value := fields[field], Part):
            yield name, value.name
            own = {f.name: f.default for f in dataclasses.fields(value.cls)} | dict(value.arguments)
            yield from _values(key_names(value.cls), own)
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
    if "__dataclass_fields__" in vars(cls):  # as a Flax module is
        return cls
    base = getattr(cls, "__dataclass_params__", None)
    return dataclasses.dataclass(cls, frozen=bool(base and base.frozen), eq=False, kw_only=True)


def _make_room(slot: Slot, part: Part, section: str) -> None:
    """A file may register its part again, as when a notebook's cell is run twice."""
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
    """What to import to get the class. None for our own."""
    if cls.__module__.startswith("bert_jax."):
        return None
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    was_run = cls.__module__ in ("__main__", "<run_path>")
    return pathlib.Path(file).stem if was_run and file else cls.__module__
