"""A fine-tuning run's best step so far, and whether it is still gaining."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from bert_jax.config.kinds import COUNT, NAME
from bert_jax.config.schema import FINETUNING, Scope, key, settings


@settings("eval", read_in=FINETUNING)
class BestSettings:
    metric: str | None = key(
        None, NAME, "The dev score that chooses the best step. None: the task's.", scope=Scope.STATE
    )
    patience: int | None = key(None, COUNT, "Stop after this many evaluations without a gain.")


def merit(scores: Mapping[str, Any], name: str | None) -> float | None:
    """The score of that name, negated if it is a loss or an error, so that higher is better."""
    if (score := scores.get(name or "")) is None:
        return None
    return -score if {"loss", "error"} & set(str(name).split("_")) else score


@dataclasses.dataclass
class Best:
    """It is also a policy for Orbax, whose own would store the scores a second time."""

    name: str | None
    merit: float = -math.inf
    step: int = 0  # the latest that has it
    gained_at: int = 0  # the first

    def is_matched_by(self, scores: Mapping[str, Any]) -> bool:
        return (own := merit(scores, self.name)) is not None and own >= self.merit

    def update(self, step: int, scores: Mapping[str, Any]) -> None:
        if (own := merit(scores, self.name)) is not None and own >= self.merit:
            self.gained_at = step if own > self.merit else self.gained_at
            self.merit, self.step = own, step

    def has_lost_patience(self, step: int, scores: Mapping[str, Any], config: Any) -> bool:
        """At an evaluation with these scores."""
        own, patience = merit(scores, self.name), config.eval.patience
        if own is None or patience is None or own > self.merit:
            return False
        return step - self.gained_at >= patience * config.eval.every

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [checkpoint.step == self.step for checkpoint in checkpoints]
