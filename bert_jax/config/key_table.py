"""The table of keys in docs/configs.md. `python -m bert_jax.config.key_table` prints it."""

from bert_jax.config.schema import Key, all_keys


def key_table() -> str:
    """Of the built-in keys, by section."""
    own = {name: key for name, key in all_keys().items() if _module(key).startswith("bert_jax.")}
    names = sorted(own, key=lambda name: (name.rpartition(".")[0], _module(own[name])))
    rows = [
        f"| `{name}` | `{own[name].default!r}` | {own[name].scope.value} | {own[name].meaning} |"
        for name in names
    ]
    return "\n".join(["| key | default | scope | meaning |", "|---|---|---|---|", *rows]) + "\n"


def _module(key: Key) -> str:
    return getattr(key.owner, "__module__", "")


if __name__ == "__main__":
    print(key_table(), end="")
