"""How a run takes its teacher in: the checks, the first weights, and the objective that uses it."""

from ml_collections import ConfigDict

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config.registry import read
from bert_jax.errors import InputError
from bert_jax.model.weights import Params
from bert_jax.tasks.objectives.objective import CONSTANTS, Objective
from bert_jax.tasks.objectives.pretraining_objective import ObjectiveChoice
from bert_jax.tasks.objectives.supervised_loss import SupervisedLoss
from bert_jax.tasks.stage import Stage
from bert_jax.tasks.supervised.base import find_task
from bert_jax.tokenization import Tokenizer
from bert_jax.training.distillation.fewer_layers import with_fewer_layers
from bert_jax.training.distillation.objectives import DistilledLoss
from bert_jax.training.distillation.teacher import Teacher, Teaching, with_teacher
from bert_jax.training.sources import SourceRole


class TeacherRole(SourceRole):
    key = "objective.teacher"
    is_needed_to_resume = True
    how_to_change_shape = "or set objective.start_from_teacher=False"

    @classmethod
    def check_config(cls, config: ConfigDict) -> None:
        """A pre-training objective asks for a teacher by naming a head in `teacher_head`."""
        stated = read(Teaching, config)
        if config.task:
            learner, can_learn = (
                f"the task {config.task}",
                find_task(config.task, config).declares("takes_teacher", "loss"),
            )
        else:
            part = read(ObjectiveChoice, config).name
            learner, can_learn = (
                f"objective.name={part.name}",
                bool(getattr(part.cls, "teacher_head", None)),
            )
            if can_learn and stated.teacher is None:
                raise InputError(f"{learner} needs a model in --config.objective.teacher.")
        stated.check(learner, can_learn, config.init_from)

    @classmethod
    def starts_the_run(cls, config: ConfigDict) -> bool:
        return config.objective.start_from_teacher

    def starting_model(self, config: ConfigDict) -> SavedModel:
        return with_fewer_layers(self.model, config.model.num_layers)

    def check(self, config: ConfigDict, tokenizer: Tokenizer) -> None:
        if self.model.tokenizer != tokenizer:
            raise InputError(
                f"objective.teacher: {self.model.source} has another vocabulary or casing than the "
                f"model that learns from it: {self.model.tokenizer.difference_from(tokenizer)}."
            )
        longest, most = max(config.curriculum.seq_lengths), self.model.module.arch.max_positions
        if longest > most:
            raise InputError(
                f"curriculum.seq_lengths reaches {longest}, but objective.teacher takes {most}."
            )

    def adapt(self, objective: Objective, config: ConfigDict) -> Objective:
        is_supervised, labels = isinstance(objective, SupervisedLoss), self.model.labels
        head = objective.task.head if is_supervised else objective.teacher_head  # type: ignore[attr-defined]
        if (module := self.model.module.for_head(head)) is None:
            raise InputError(f"objective.teacher: {self.model.source} has no {head} head.")
        if isinstance(objective, SupervisedLoss):
            labels = self._labels_for(objective)
        teacher = Teacher(module, labels, read(Teaching, config))
        return with_teacher(objective, teacher, DistilledLoss if is_supervised else None)

    def params(self, stage: Stage) -> Params:
        parts = stage.objective.constant_specs()
        return {CONSTANTS: {part: self.model.params[part] for part in parts}}

    def _labels_for(self, objective: SupervisedLoss) -> tuple[str, ...]:
        """The teacher's labels, as the task spells them."""
        labels = objective.task.own_labels(self.model.labels, self.model.source)
        if len(labels) == len(objective.labels) == 1:  # A regression's output may have any name.
            return objective.labels
        if sorted(labels) != sorted(objective.labels):
            raise InputError(
                f"objective.teacher: {self.model.source} has the labels {', '.join(labels)}, and "
                f"the data has {', '.join(objective.labels)}."
            )
        return labels
