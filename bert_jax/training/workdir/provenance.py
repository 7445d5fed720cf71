"""What a run was made from. Resuming, branching, sweeps and reports all compare it here."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from ml_collections import ConfigDict

from bert_jax.config.behavior import OLDEST
from bert_jax.config.checks import checked, checked_stored, model_keys, values_in_scope
from bert_jax.config.registry import values_of
from bert_jax.config.schema import Scope, value_at
from bert_jax.model import Architecture

# Digests of contents: of data and of source models by their key, and of the user's parts.
Fingerprints = Mapping[str, str | None]


class Change(NamedTuple):
    name: str
    old: Any
    new: Any
    is_fatal: bool = False  # whether the stored weights or optimizer state rule it out


@dataclasses.dataclass(frozen=True)
class Provenance:
    config: ConfigDict
    fingerprints: Fingerprints

    @classmethod
    def stored(cls, config: Mapping[str, Any], fingerprints: Fingerprints) -> Self:
        """Reads what any release has written."""
        version = value_at(config, "behavior_version") or OLDEST
        return cls(checked(checked_stored(config), {"behavior_version": version}), fingerprints)

    def changes_to(self, new: "Provenance") -> list[Change]:
        """Everything that would give other results. A path may change, but not what lies there."""
        # A run from before a model's key existed has None there, which stands for its default.
        old = checked(self.config, values_of(Architecture.from_config(self.config.model)))
        changes = []
        for scope in (Scope.WEIGHTS, Scope.STATE, Scope.RUN):
            before, after = values_in_scope(old, scope), values_in_scope(new.config, scope)
            changes += [
                Change(name, before.get(name), after.get(name), scope is not Scope.RUN)
                for name in before | after
            ]
        for name in model_keys():
            is_set = (value_at(config, name) is not None for config in (old, new.config))
            changes.append(Change(f"{name} is set", *is_set, is_fatal=True))  # type: ignore[call-arg,misc]
        differing = [change for change in changes if change.old != change.new]
        return differing + changed_contents(self.fingerprints, new.fingerprints)


def changed_contents(old: Fingerprints, new: Fingerprints) -> list[Change]:
    """A fingerprint that only one side knows is no change."""
    return [
        Change(f"fingerprint of {name}", old[name], new[name], is_fatal=name in model_keys())
        for name in old
        if old[name] and new.get(name) and old[name] != new[name]
    ]


def listed(changes: Iterable[Change]) -> str:
    """The changes for a message, each on a line of its own."""
    return "".join(f"\n  {change.name}: {change.old} -> {change.new}" for change in changes)
