"""The kinds of value that a config key can take."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Kind:
    """The values that a key accepts."""

    description: str
    type: type
    accepts: Callable[[Any], bool] = lambda value: True
    item: "Kind | None" = None  # the kind of a tuple's items
    words: tuple[str, ...] = ()  # strings that are accepted too, without conversion

    def convert(self, value: Any) -> Any:
        """Returns the value in its canonical type. Raises ValueError if it is not of this kind."""
        if isinstance(value, str) and value in self.words:
            return value
        if self.item is not None:
            items = value if isinstance(value, list | tuple) else [value]
            value = tuple(None if item is None else self.item.convert(item) for item in items)
        elif self.type is float and isinstance(value, numbers.Real) and type(value) is not bool:
            value = float(value)
        elif self.type is int and isinstance(value, numbers.Real) and type(value) is not bool:
            value = int(float(value)) if float(value).is_integer() else value
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        if type(value) is not self.type or not self.accepts(value):
            raise ValueError(value)
        return value


def one_of(*names: str) -> Kind:
    return Kind(f"one of {', '.join(names)}", str, lambda value: value in names)


def tuple_of(item: Kind, description: str, most: float = math.inf) -> Kind:
    return Kind(
        f"a tuple of {description}",
        tuple,
        lambda values: 0 < len(values) <= most and None not in values,
        item,
    )


def each_phase(item: Kind, required: bool = False) -> Kind:
    return Kind(
        f"a tuple with {item.description} for each phase",
        tuple,
        lambda values: bool(values) and not (required and None in values),
        item,
    )


SWITCH = Kind("True or False", bool)
PATH = Kind("a path", str, bool)
MODEL = Kind("a model's path or name", str, bool)  # A run records a digest of its weights.
NAME = Kind("a name", str, bool)
INTEGER = Kind("a whole number", int)
COUNT = Kind("a whole number above 0", int, lambda value: value > 0)
NATURAL = Kind("a whole number from 0", int, lambda value: value >= 0)
SEED = Kind("a whole number from 0 to 2**31 - 1", int, lambda value: 0 <= value < 2**31)
LENGTH = Kind("a whole number from 8", int, lambda value: value >= 8)
DEPTH = Kind("a whole number from 1 to 1,000", int, lambda value: 0 < value <= 1_000)
POSITIVE = Kind("a number above 0", float, lambda value: 0 < value < math.inf)
NON_NEGATIVE = Kind("a number from 0", float, lambda value: 0 <= value < math.inf)
FRACTION = Kind("a number from 0 to 1", float, lambda value: 0 <= value <= 1)
SHARE = Kind("a number above 0 and below 1", float, lambda value: 0 < value < 1)
BELOW_ONE = Kind("a number from 0 to below 1", float, lambda value: 0 <= value < 1)
WARMUP = Kind(
    "a whole number of steps or a fraction below 1",
    float,
    lambda value: 0 <= value < 1 or (value >= 1 and value.is_integer()),
)
PATTERNS = tuple_of(NAME, "names of weights, in which * matches anything")
WEIGHTS = Kind(
    "a tuple of numbers from 0, not all 0",
    tuple,
    lambda values: None not in values and any(values),
    NON_NEGATIVE,
)
PART = Kind("the name of a part", str, lambda value: value.isidentifier() and value != "none")
DIRECTION = one_of("both", "left_to_right", "right_to_left")
