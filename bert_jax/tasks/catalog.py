"""The two kinds of task. Importing them registers the built-in objectives and labelled tasks."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from bert_jax.config.checks import run_kind
from bert_jax.config.registry import register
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
from bert_jax.tasks.supervised.base import Supervised, find_task
from bert_jax.tasks.task import Task

__all__ = ["TASKS", "find_task", "task_kind"]

_KINDS: dict[str, type[Task]] = {PRETRAINING: Pretraining, FINETUNING: Finetuning}


def task_kind(config: ConfigDict) -> type[Task]:
    return _KINDS[run_kind(config)]


class _Tasks(Mapping[str, Supervised[Any, Any]]):
    """The labelled tasks by name, each with its default settings."""

    def __getitem__(self, name: str) -> Supervised[Any, Any]:
        return Supervised.slot.parts[name]()

    def __setitem__(self, name: str, task: Supervised[Any, Any]) -> None:
        own: dict[str, Any] = {}
        if dataclasses.is_dataclass(task):
            own = {field.name: getattr(task, field.name) for field in dataclasses.fields(task)}
        register(name, **own)(type(task))

    def __iter__(self) -> Iterator[str]:
        return iter(Supervised.slot.parts)

    def __len__(self) -> int:
        return len(Supervised.slot.parts)


TASKS = _Tasks()
