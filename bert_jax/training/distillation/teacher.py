"""The teacher's keys, and what an objective gains by having one."""

import dataclasses
from typing import Any, ClassVar

from flax import linen as nn

from bert_jax.config.kinds import MODEL, NON_NEGATIVE, POSITIVE, SWITCH
from bert_jax.config.schema import Scope, key, settings
from bert_jax.data.batches import DeviceBatch
from bert_jax.errors import InputError
from bert_jax.model import Bert, BertOutput
from bert_jax.model.weights import ParamSpecs
from bert_jax.tasks.objectives.objective import CONSTANTS, Objective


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

    def check(self, learner: str, can_learn: bool, init_from: str | None) -> None:
        """`learner` names the objective or the task, for messages."""
        if self.teacher is not None and not can_learn:
            raise InputError(
                f"objective.teacher is set, but {learner} does not learn from a teacher. "
                "objective.name=distill does, and so do classifiers."
            )
        for name, value in vars(self).items():
            if self.teacher is None and value != getattr(Teaching, name):
                raise InputError(f"objective.{name} has no effect without objective.teacher.")
        if self.start_from_teacher and init_from is not None:
            raise InputError(
                "init_from and objective.start_from_teacher both say where the model starts. "
                "Set objective.start_from_teacher=False, or drop init_from."
            )


@dataclasses.dataclass(frozen=True)
class Teacher:
    module: Bert  # with only the head that is learnt from, so the others stay off the devices
    labels: tuple[str, ...]  # in the order of that head's outputs
    settings: Teaching


class LearnsFromTeacher(Objective):
    """Mixed into an objective that has a teacher, whose weights are the objective's constants."""

    teacher: ClassVar[Teacher]

    @nn.nowrap
    def constant_specs(self) -> ParamSpecs:
        return self.teacher.module.param_specs()

    @nn.nowrap
    def run_teacher(self, batch: DeviceBatch, **others: Any) -> BertOutput:
        """`encode` for the teacher, which has no dropout and gets no gradient."""
        others = {"features": None} | others  # The student's frozen features are not the teacher's.
        return self.encode_with(
            dict(self.variables[CONSTANTS]), batch, self.teacher.module, **others
        )


def with_teacher(objective: Objective, teacher: Teacher, cls: type | None = None) -> Objective:
    """A copy of the objective that has this teacher. `cls` may extend the objective's class."""
    cls = cls or type(objective)
    bases = (cls,) if issubclass(cls, LearnsFromTeacher) else (cls, LearnsFromTeacher)
    fields = {field.name: getattr(objective, field.name) for field in dataclasses.fields(objective)}
    return type(cls.__name__, bases, {"teacher": teacher})(**fields)
