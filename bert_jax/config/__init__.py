"""The config system. Each key is declared as a field of the dataclass that reads it."""

from bert_jax.config.checks import checked, defaults
from bert_jax.config.kinds import (
    BELOW_ONE,
    COUNT,
    FRACTION,
    INTEGER,
    NAME,
    NATURAL,
    NON_NEGATIVE,
    PATH,
    POSITIVE,
    SWITCH,
    Kind,
    one_of,
    tuple_of,
)
from bert_jax.config.registry import register
from bert_jax.config.schema import Scope, assign, flatten, key

__all__ = [
    "BELOW_ONE",
    "COUNT",
    "FRACTION",
    "INTEGER",
    "NAME",
    "NATURAL",
    "NON_NEGATIVE",
    "PATH",
    "POSITIVE",
    "SWITCH",
    "Kind",
    "Scope",
    "assign",
    "checked",
    "defaults",
    "flatten",
    "key",
    "one_of",
    "register",
    "tuple_of",
]
