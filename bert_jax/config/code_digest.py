"""A digest of the code of a user's part, by which a run notices that the code was edited.

It covers the class, its base classes, and every function, class and constant of the user's that
they name. Comments, docstrings, type annotations and the rest of the file do not count. A library's
objects count by name alone.
"""

import ast
import contextlib
import dataclasses
import functools
import hashlib
import inspect
import linecache
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_SYNTAX_THAT_DOES_NOT_RUN = ("annotation", "returns", "kind", "decorator_list")
# Flax and `abc` put these in every class.
_ADDED_ATTRIBUTES = ("parent", "name", "scope", "_state", "_parent_ref", "_abc_impl")
# The attributes in which wrappers such as `property` keep their function.
_WRAPPED = ("__wrapped__", "__func__", "fget", "wrapped", "func")


class Code:
    """A class's code, as it was when this object was made."""

    def __init__(self, cls: type, arguments: Mapping[str, Any]) -> None:
        self._root, self._package = (cls, arguments), cls.__module__.partition(".")[0]
        self._read_file = functools.cache(_functions_in)
        # This reads the files now. The digest waits for the names that are defined below the class.
        self._describe(self._root, set())

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self._describe(self._root, set())).encode()).hexdigest()[:16]

    def _describe(self, value: Any, seen: set[int]) -> Any:
        """Nested lists of plain values, which are the same in every process."""
        if isinstance(value, str | bytes | int | float | complex | None):
            return value
        if isinstance(value, type | types.FunctionType):
            value = inspect.unwrap(value) if inspect.isfunction(value) else value
            if id(value) in seen or not self._is_users(getattr(value, "__module__", None)):
                return getattr(value, "__name__", None)
            seen.add(id(value))
        return [self._describe(item, seen) for item in self._contents(value)]

    def _contents(self, value: Any) -> list[Any]:
        if isinstance(value, type):
            return [value.__bases__, _attributes(value)]
        if isinstance(value, types.FunctionType):
            return self._function_contents(value)
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, list | tuple | range):
            return list(value)
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.ModuleType):
            return [] if self._is_users(value.__name__) else [value.__name__]
        if hasattr(value, "__array__"):
            return [hashlib.sha256(np.asarray(value).tobytes()).hexdigest()]
        if self._is_users(type(value).__module__):
            return [type(value), getattr(value, "__dict__", None)]
        wrapped = [getattr(value, name) for name in _WRAPPED if hasattr(value, name)]
        return wrapped[:1] or [getattr(value, "__name__", type(value).__name__)]

    def _function_contents(self, function: types.FunctionType) -> list[Any]:
        code, cells = function.__code__, function.__closure__ or ()
        names = sorted({name for inner in _nested(code) for name in inner.co_names})
        named = [function.__globals__[name] for name in names if name in function.__globals__]
        for cell in cells:
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                named.append(cell.cell_contents)
        modules = set()
        for value in named:  # The list grows by what the function takes from the user's modules.
            if inspect.ismodule(value) and value not in modules and self._is_users(value.__name__):
                modules.add(value)
                named += [vars(value)[name] for name in names if name in vars(value)]
        # Code that was typed at a prompt has no file.
        syntax = self._read_file(code.co_filename).get(code.co_firstlineno) or _bytecode(code)
        return [syntax, function.__defaults__, function.__kwdefaults__, named]

    def _is_users(self, module: str | None) -> bool:
        package = (module or "builtins").partition(".")[0]
        if package in (self._package, "__main__"):
            return True
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        is_library = package == "bert_jax" or file is None or file.startswith(_LIBRARY_FOLDERS)
        return not is_library


def _attributes(cls: type) -> dict[str, Any]:
    """What was written in the class's body, but for config keys, which are compared by value."""
    fields = vars(cls).get("__dataclass_fields__", {})
    keys = {name for name, field in fields.items() if "key" in field.metadata}

    def was_written(name: str, value: Any) -> bool:
        if name.startswith("__"):
            code = getattr(inspect.unwrap(value), "__code__", None) if callable(value) else None
            return code is not None and code.co_qualname.startswith(cls.__qualname__)
        is_added = name in _ADDED_ATTRIBUTES or name.startswith("_compact_")
        return not (is_added or name in keys or isinstance(value, dataclasses.Field))

    return {name: value for name, value in sorted(vars(cls).items()) if was_written(name, value)}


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


def _bytecode(code: types.CodeType) -> list[Any]:
    return [
        (inner.co_code, inner.co_names, [x for x in inner.co_consts if not inspect.iscode(x)])
        for inner in _nested(code)
    ]
