"""Every task by its name. A new one gets a line here and a recipe in configs/finetune.py."""

from typing import Any

from bert_jax.errors import InputError
from bert_jax.tasks.choice import Swag
from bert_jax.tasks.classification import Classification
from bert_jax.tasks.glue import GLUE
from bert_jax.tasks.spans import Squad
from bert_jax.tasks.supervised import Supervised
from bert_jax.tasks.tagging import Tagging

TASKS: dict[str, Supervised[Any, Any]] = {
    **GLUE,
    "squad1": Squad("1.1"),
    "squad2": Squad("2.0"),
    "swag": Swag(),
    "ner": Tagging(),
    "classify": Classification(),
}


def find_task(name: str) -> Supervised[Any, Any]:
    if name not in TASKS:
        raise InputError(f"There is no task {name!r}. There are {', '.join(TASKS)}.")
    return TASKS[name]
