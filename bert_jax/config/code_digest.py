"""A digest of the code of a user's part, by which a run notices that the code was edited.

It covers the class, its base classes, and every function, class and value of the user's that they
name. Comments, docstrings, type annotations and the rest of the file do not count. A library's
objects count by their names and by what they were made from.

What a part may change as it runs, such as a counter or a cache, counts as it was at the first
digest in the process. Everything else counts as it is now.
"""

import ast
import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib.util
import inspect
import itertools
import linecache
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_SYNTAX_THAT_DOES_NOT_RUN = ("annotation", "returns", "kind", "decorator_list")
# Flax and `abc` put these in every class.
_ADDED_ATTRIBUTES = ("parent", "name", "scope", "_state", "_parent_ref", "_abc_impl")
# The attributes in which wrappers such as `property` and `jax.custom_vjp` keep their functions.
_WRAPPED = ("__wrapped__", "__func__", "fget", "wrapped", "func", "fwd", "bwd", "jvp")
_CONSTRUCTORS = ("__init__", "__post_init__", "setup")
# By an object's id and a name. Each entry also holds the object, so that its id is not reused.
_FIRST_SEEN: dict[tuple[int, str], tuple[Any, Any]] = {}


class Code:
    """A class's code, read from its files when this object is made."""

    def __init__(self, cls: type, arguments: Mapping[str, Any]) -> None:
        self._root, self._package = (cls, arguments), cls.__module__.partition(".")[0]
        self._files: dict[tuple[str, int], tuple[Any, dict[int, str]]] = {}
        self._sources: dict[types.CodeType, Any] = {}
        self._assigned: set[str] = set()  # the globals and attributes that the user's code sets
        self._is_imported = False  # The rest of the class's file has yet to run.
        self._describe(self._root, {})
        self._is_imported = True

    def digest(self) -> str:
        """Returns the digest with the values that the code names now."""
        self._describe(self._root, {})  # This completes `_assigned`.
        return hashlib.sha256(repr(self._describe(self._root, {})).encode()).hexdigest()[:16]

    def _describe(self, value: Any, seen: dict[int, tuple[int, Any]]) -> Any:
        """Nested lists of plain values, which are the same in every process."""
        if isinstance(value, str | bytes | int | float | complex | range | None):
            return value
        if isinstance(value, tuple):
            return [self._describe(item, seen) for item in value]
        if id(value) in seen:
            return ["seen", seen[id(value)][0]]
        seen[id(value)] = len(seen), value
        contents = self._contents(value)
        if isinstance(value, set | frozenset):
            contents = tuple(sorted(contents, key=lambda x: repr(self._describe(x, dict(seen)))))
        return self._describe(contents, seen)

    def _contents(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, types.ModuleType):
            return () if self._is_users(value.__name__) else (value.__name__,)
        if isinstance(value, type):
            if not any(self._is_users(base.__module__) for base in value.__mro__):
                return (value.__name__,)
            return value.__bases__, self._entries(value, self._class_body(value))
        if callable(value) and self._is_exported_by_a_library(value):
            return (value.__name__,)
        if isinstance(value, types.FunctionType):
            return self._function_contents(value)
        if isinstance(value, functools.partial | functools.partialmethod):
            return value.func, value.args, value.keywords
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, ConfigDict):
            return self._entries(value, dict(value.items()))
        if isinstance(value, Mapping):
            return self._first(value, "", lambda: tuple(value.items()))
        if isinstance(value, list | set | frozenset):
            return self._first(value, "", lambda: tuple(value))
        if hasattr(value, "__array__"):
            return self._first(value, "", lambda: (_array_digest(value),))
        is_layer = dataclasses.is_dataclass(value) and callable(value)
        if (
            is_layer
            or type(value) is types.SimpleNamespace
            or self._is_users(type(value).__module__)
        ):
            names = (*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ()))
            return type(value), self._entries(value, {x: getattr(value, x, None) for x in names})
        wrapped = tuple(getattr(value, name) for name in _WRAPPED if hasattr(value, name))
        return wrapped or (getattr(value, "__name__", type(value).__name__),)

    def _first(self, owner: Any, name: str, read: Callable[[], Any]) -> Any:
        """What `read` returned when a digest first came to this name of this object."""
        if not self._is_imported:
            return read()
        if (id(owner), name) not in _FIRST_SEEN:
            _FIRST_SEEN[id(owner), name] = owner, read()
        return _FIRST_SEEN[id(owner), name][1]

    def _variable(self, owner: Any, values: Mapping[str, Any], name: str) -> Any:
        """A global or an attribute. If the user's code sets it, this is its first value."""
        first = self._first(owner, name, lambda: values.get(name))
        return first if name in self._assigned else values.get(name)

    def _entries(self, owner: Any, values: Mapping[str, Any]) -> tuple[Any, ...]:
        """An object's attributes, but for those that it has gained in use."""
        names = self._first(owner, "", lambda: sorted(values))
        return tuple((name, self._variable(owner, values, name)) for name in names)

    def _class_body(self, cls: type) -> dict[str, Any]:
        """What was written in the class's body, but for config keys, which count by value."""
        fields = vars(cls).get("__dataclass_fields__", {})
        keys = {name for name, field in fields.items() if "key" in field.metadata}
        factories = {n: f.default_factory for n, f in fields.items() if callable(f.default_factory)}

        def was_written(name: str, value: Any) -> bool:
            if name.startswith("__"):
                function = inspect.unwrap(value) if callable(value) else None
                return self._is_users_function(function)
            is_added = name in _ADDED_ATTRIBUTES or name.startswith("_compact_")
            return not (is_added or name in keys or isinstance(value, dataclasses.Field))

        return {n: x for n, x in {**vars(cls), **factories}.items() if was_written(n, x)}

    def _function_contents(self, function: types.FunctionType) -> tuple[Any, ...]:
        closure = self._first(function, "", lambda: tuple(_closure(function)))
        held = function.__defaults__, function.__kwdefaults__, closure
        if not self._is_users_function(function):
            return function.__qualname__, held
        code, scope = function.__code__, function.__globals__
        for other in (function, *_functions_of(scope)):
            self._assigned |= _assigned_names(other.__code__)
        loaded = {x.argval for x in _instructions(code) if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        named = [self._variable(scope, scope, name) for name in sorted(loaded)]
        named += [*closure, *self._imported_by(function)]
        names = sorted({name for inner in _nested(code) for name in inner.co_names})
        modules = set()
        for value in named:  # The list grows by what the function takes from the user's modules.
            if inspect.ismodule(value) and value not in modules and self._is_users(value.__name__):
                modules.add(value)
                taken = (self._variable(vars(value), vars(value), name) for name in names)
                named += [x for x in taken if x is not None]
        return self._source(function), held, tuple(named)

    def _source(self, function: types.FunctionType) -> Any:
        """The function's syntax. A file is read again only if its module was reloaded."""
        code, spec = function.__code__, function.__globals__.get("__spec__")
        if (file := (code.co_filename, id(spec))) not in self._files:
            self._files[file] = spec, _functions_in(code.co_filename)
        # Code that was typed at a prompt has no file.
        syntax = self._files[file][1].get(code.co_firstlineno) or _bytecode(code)
        return self._sources.setdefault(code, syntax)

    def _imported_by(self, function: types.FunctionType) -> Iterator[types.ModuleType]:
        """Imports the user's modules that the function would import when it is called."""
        steps = _instructions(function.__code__) if self._is_imported else []
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (level.argval or self._is_users(step.argval)):
                with contextlib.suppress(Exception):  # The part raises it, if it gets that far.
                    yield __import__(
                        step.argval, function.__globals__, None, names.argval, level.argval
                    )

    def _is_exported_by_a_library(self, value: Any) -> bool:
        module, name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
        return getattr(sys.modules.get(module), name, None) is value and not self._is_users(module)

    def _is_users_function(self, value: Any) -> bool:
        """This goes by the globals, since `functools.wraps` overwrites a function's module."""
        return (
            inspect.isfunction(value)
            and not value.__code__.co_qualname.startswith("__create_fn__")  # by `dataclasses`
            and self._is_users(value.__globals__.get("__name__"))
        )

    def _is_users(self, module: str | None) -> bool:
        package = (module or "builtins").partition(".")[0]
        if package in (self._package, "__main__"):
            return True
        file = getattr(sys.modules.get(module or ""), "__file__", None) or _location(package)
        is_library = package == "bert_jax" or file is None or file.startswith(_LIBRARY_FOLDERS)
        return not is_library


def _location(package: str) -> str | None:
    """Finds a package's file or folder without importing it."""
    with contextlib.suppress(ValueError):  # It was made without a spec.
        if spec := importlib.util.find_spec(package):
            folders = spec.submodule_search_locations or ()
            return spec.origin if spec.has_location else next(iter(folders), None)
    return None


def _array_digest(array: Any) -> str:
    try:
        return hashlib.sha256(np.asarray(array).tobytes()).hexdigest()
    except TypeError:  # NumPy cannot hold a JAX random key.
        return repr(array)


def _closure(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents


def _functions_of(scope: dict[str, Any]) -> Iterator[types.FunctionType]:
    """The functions and methods that a module defines."""
    for value in list(scope.values()):
        for member in vars(value).values() if inspect.isclass(value) else [value]:
            function = inspect.unwrap(member) if inspect.isfunction(member) else None
            if inspect.isfunction(function) and function.__globals__ is scope:
                yield function


@functools.cache
def _assigned_names(code: types.CodeType) -> set[str]:
    """The globals, attributes and keys that the code sets, other than to build `self`."""
    names = set()
    for before, step in itertools.pairwise(_instructions(code)):
        is_building = before.argval == "self" and code.co_name in _CONSTRUCTORS
        if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_ATTR" and not is_building):
            names.add(step.argval)
        elif step.opname == "STORE_SUBSCR":
            names |= {x for inner in _nested(code) for x in inner.co_consts if isinstance(x, str)}
    return names


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    steps = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    return [step for step in steps if step.opname != "EXTENDED_ARG"]


def _functions_in(filename: str) -> dict[int, str]:
    """The syntax of a file's functions, by the line on which Python says that each starts."""
    linecache.checkcache(filename)
    functions: dict[int, str] = {}
    with contextlib.suppress(SyntaxError):  # The file was edited after it was imported.
        for node in ast.walk(ast.parse("".join(linecache.getlines(filename)))):
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
                functions[line] = functions.get(line, "") + repr(_syntax(node))
    return functions


def _syntax(node: Any) -> Any:
    """Unlike `ast.dump`, this is the same in every version of Python."""
    if isinstance(node, list):
        return [_syntax(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = (
        (name, _syntax(value))
        for name, value in ast.iter_fields(node)
        if name not in _SYNTAX_THAT_DOES_NOT_RUN and value is not None and value != []
    )
    return [type(node).__name__, *fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _nested(constant)


def _bytecode(code: types.CodeType) -> tuple[Any, ...]:
    return tuple(
        (inner.co_code, inner.co_names, *(x for x in inner.co_consts if not inspect.iscode(x)))
        for inner in _nested(code)
    )
