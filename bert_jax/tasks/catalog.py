"""The two kinds of task. Importing them registers the built-in objectives and labelled tasks."""

from ml_collections import ConfigDict

from bert_jax.config.checks import run_kind
from bert_jax.config.schema import FINETUNING, PRETRAINING
from bert_jax.tasks.finetuning import Finetuning
from bert_jax.tasks.objectives import distillation, masked_lm, replaced_tokens  # noqa: F401
from bert_jax.tasks.pretraining import Pretraining
from bert_jax.tasks.supervised import (  # noqa: F401
    choice,
    classification,
    contrast,
    glue,
    multi_label,
    spans,
    tagging,
)
from bert_jax.tasks.supervised.base import find_task
from bert_jax.tasks.task import Task

__all__ = ["find_task", "task_kind"]

_KINDS: dict[str, type[Task]] = {PRETRAINING: Pretraining, FINETUNING: Finetuning}


def task_kind(config: ConfigDict) -> type[Task]:
    return _KINDS[run_kind(config)]
