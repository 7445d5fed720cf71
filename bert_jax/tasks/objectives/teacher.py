"""A finished model that an objective may run beside the one that it trains."""

import dataclasses
from typing import Self

from bert_jax.config.kinds import MODEL, NON_NEGATIVE, POSITIVE, SWITCH
from bert_jax.config.registry import read
from bert_jax.config.schema import Config, Scope, key, settings
from bert_jax.errors import InputError
from bert_jax.model import Bert

# Where its weights are among the run's. They are sharded like the others, and never saved.
TEACHER = "teacher"


@settings("objective")
class Teaching:
    teacher: str | None = key(
        None, MODEL, "A frozen model to [learn from](objectives.md).", scope=Scope.RESUMABLE
    )
    start_from_teacher: bool = key(
        False, SWITCH, "The model starts as evenly spaced layers of the teacher: half, by default."
    )
    temperature: float = key(2.0, POSITIVE, "Divides both models' logits before they are compared.")
    teacher_weight: float = key(5.0, NON_NEGATIVE, "Of the loss against the teacher's outputs.")
    label_weight: float = key(2.0, NON_NEGATIVE, "Of the loss against the labels, beside that.")

    @classmethod
    def checked(cls, config: Config, learner: str, can_learn: bool) -> Self:
        """`learner` names the objective or the task, for messages."""
        stated = read(cls, config)
        if stated.teacher is not None and not can_learn:
            raise InputError(
                f"objective.teacher is set, but {learner} does not learn from a teacher. "
                "objective.name=distill does, and so do classifiers."
            )
        for name, value in vars(stated).items():
            if stated.teacher is None and value != getattr(cls, name):
                raise InputError(f"objective.{name} has no effect without objective.teacher.")
        if stated.start_from_teacher and config["init_from"] is not None:
            raise InputError(
                "init_from and objective.start_from_teacher both say where the model starts. "
                "Set objective.start_from_teacher=False, or drop init_from."
            )
        return stated


@dataclasses.dataclass(frozen=True)
class Teacher:
    module: Bert
    labels: tuple[str, ...]
    settings: Teaching

    def with_head(self, head: str) -> Self:
        """Without the other heads, whose weights then stay off the devices."""
        if (module := self.module.for_head(head)) is None:
            raise InputError(f"objective.teacher: {self.settings.teacher} has no {head} head.")
        return dataclasses.replace(self, module=module)
