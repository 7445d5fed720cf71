"""`objective.teacher`: a finished model that the run learns from."""

from typing import Any

from ml_collections import ConfigDict

from bert_jax.checkpoints.fewer_layers import with_fewer_layers
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config.registry import read
from bert_jax.errors import InputError
from bert_jax.model.weights import Params
from bert_jax.tasks.objectives.teacher import TEACHER, Teacher, Teaching
from bert_jax.tasks.stage import Stage
from bert_jax.tokenization import Tokenizer
from bert_jax.training.sources import SourceRole


class TeacherRole(SourceRole):
    key = "objective.teacher"
    is_needed_to_resume = True
    how_to_change_shape = "or set objective.start_from_teacher=False"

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

    def stage_arguments(self, config: ConfigDict) -> dict[str, Any]:
        return {"teacher": Teacher(self.model.module, self.model.labels, read(Teaching, config))}

    def params(self, stage: Stage) -> Params:
        parts = stage.objective.teacher.module.param_specs()
        return {TEACHER: {part: self.model.params[part] for part in parts}}
