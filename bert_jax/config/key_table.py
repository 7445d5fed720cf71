"""The table of keys in docs/configs.md. `python -m bert_jax.config.key_table` prints it."""

import inspect

from bert_jax.config.registry import SLOTS
from bert_jax.config.schema import Key, all_keys


def key_table() -> str:
    """Returns a Markdown table of the built-in keys, sorted by section."""
    keys = {name: key for name, key in all_keys().items() if _module(key).startswith("bert_jax.")}
    names = sorted(keys, key=lambda name: (name.rpartition(".")[0], _declared_in(name, keys[name])))
    rows = ["| key | default | values | scope | meaning |", "|---|---|---|---|---|"]
    for name in names:
        key = keys[name]
        cells = f"`{name}`", f"`{key.default!r}`", _values(name, key), key.scope.value, key.meaning
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(rows) + "\n"


def _values(name: str, key: Key) -> str:
    if name not in SLOTS:
        return key.kind.description
    built_in = [part.name for part in SLOTS[name].parts.values() if part.defined_in is None]
    return ", ".join([*sorted(built_in), "a part of your own"])


def _declared_in(name: str, key: Key) -> str:
    """Parts may share a key through a base class, and its owner is whichever was imported first."""
    field, classes = name.rpartition(".")[2], reversed(getattr(key.owner, "__mro__", ()))
    return next((x.__module__ for x in classes if field in inspect.get_annotations(x)), "")


def _module(key: Key) -> str:
    return getattr(key.owner, "__module__", "")


if __name__ == "__main__":
    print(key_table(), end="")
