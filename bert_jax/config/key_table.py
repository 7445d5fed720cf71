"""The table of keys in docs/configs.md. `python -m bert_jax.config.key_table` prints it."""

from bert_jax.config.registry import SLOTS
from bert_jax.config.schema import Key, all_keys


def key_table() -> str:
    """Returns a Markdown table of the built-in keys, sorted by section."""
    keys = {name: key for name, key in all_keys().items() if _module(key).startswith("bert_jax.")}
    names = sorted(keys, key=lambda name: (name.rpartition(".")[0], _module(keys[name])))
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


def _module(key: Key) -> str:
    return getattr(key.owner, "__module__", "")


if __name__ == "__main__":
    print(key_table(), end="")
