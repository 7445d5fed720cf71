"""Accounting for every setting in one JSON file of a model's folder."""

import dataclasses
import json
import logging
from collections.abc import Mapping
from typing import Any

from bert_jax.errors import InputError

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class KnownSettings:
    """The settings that a library reads from one file. Any of them may also be null."""

    followed: Mapping[str, Any]  # each one's type
    harmless: tuple[str, ...] = ()  # These do not change the outputs.
    # These would change the outputs, and are refused unless they have one of the listed values.
    restricted: Mapping[str, tuple[Any, ...]] = dataclasses.field(default_factory=dict)
    allows_others: bool = False  # whether the library itself passes over a name that it lacks

    @property
    def names(self) -> set[str]:
        return {*self.followed, *self.harmless, *self.restricted}

    def check(self, stated: Mapping[str, Any], where: str) -> None:
        """Raises InputError for the first setting that cannot be followed."""
        for name, value in stated.items():
            if value is None:
                continue
            said = f"{where}: {name} is {json.dumps(value):.100}"
            if not isinstance(value, self.followed.get(name, object)):
                raise InputError(f"{said}, which is not a valid value.")
            if name in self.restricted and value not in self.restricted[name]:
                raise InputError(f"{said}. That changes the outputs, and is not followed.")
            if name not in self.names and not self.allows_others:
                raise InputError(f"{said}. That setting is unknown, and may change the outputs.")
        if self.allows_others and (others := sorted(set(stated) - self.names)):
            log.warning("%s: passed over, as unknown settings: %s.", where, ", ".join(others))
