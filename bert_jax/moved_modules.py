"""Import paths of earlier releases. Each gives the names that now live in other modules."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any


def _into(old: str, new: str, names: str) -> dict[str, tuple[str, ...]]:
    return {f"{old}.{name}": (f"{new}.{name}",) for name in names.split()}


MOVED: dict[str, tuple[str, ...]] = {
    "config_files": ("config.files",),
    "cli.list_flags": ("storage.files",),
    "curriculum": ("config.curriculum",),
    "checkpoints.correspondence": ("checkpoints.families.family",),
    **_into("data", "data.prepare", "blocks layouts merge sources vocabulary"),
    **_into("data", "data.pretraining", "chunks full_sentences masking pairs"),
    "data.examples": ("data.pretraining.examples", "data.pretraining.row_format"),
    **_into("tasks", "tasks.scores", "entities label_scores span_scores"),
    **_into("tasks", "tasks.supervised", "choice classification glue spans span_windows tagging"),
    **_into("tasks", "tasks.supervised", "label_files labelled_data packed_batches"),
    "training.feed": ("parallel.feed", "training.step_inputs"),
    "training.hosts": ("parallel.hosts",),
    "training.sharding": ("parallel.sharding", "parallel.mesh"),
    "training.optimizer": ("training.optimizers",),
    "training.pretrain": ("training.run",),
    "training.finetune": ("training.run",),
}


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        is_moved = name.startswith("bert_jax.") and name.removeprefix("bert_jax.") in MOVED
        return importlib.machinery.ModuleSpec(name, self) if is_moved else None

    def exec_module(self, module: ModuleType) -> None:
        for new in MOVED[module.__name__.removeprefix("bert_jax.")]:
            names = vars(importlib.import_module(f"bert_jax.{new}"))
            vars(module).update({k: v for k, v in names.items() if not k.startswith("__")})


def install() -> None:
    sys.meta_path.append(_Finder())
