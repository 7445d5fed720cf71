"""The work of `probe`, and of `evaluate` for a task that is a probe."""

from collections.abc import Mapping
from typing import Any

from bert_jax.checkpoints.task_settings import is_input_key
from bert_jax.config import checked
from bert_jax.config.schema import key_names, load_built_ins
from bert_jax.errors import InputError
from bert_jax.evaluation.linear_probes import LinearProbe
from bert_jax.evaluation.probe import Loaded, Probe, probes_of
from bert_jax.inference.task_files import TaskData
from bert_jax.tasks.scores import Scores, plain_scores
from bert_jax.tasks.supervised.base import Supervised
from bert_jax.tasks.supervised.labelled_data import DataFiles


def is_probe(task: str | None) -> bool:
    load_built_ins()
    return task in Probe.slot.parts and task not in Supervised.slot.parts


def read_probe(data: TaskData) -> Probe:
    """Returns the probe that the task names, with its data read."""
    name, path, split, overrides = data
    own = key_names(Probe.slot.parts[name].cls)
    if split not in ("dev", None):
        raise InputError(f"{name} chooses its own split, so {split} would have no effect.")
    if "path" not in own:
        raise InputError(f"The probe {name} has no key `path` to take the data.")
    if others := [key for key in overrides if key not in own.values()]:
        raise InputError(f"{others[0]} has no effect here. These do: {', '.join(own.values())}.")
    [probe] = probes_of(checked({"eval.probes": name, own["path"]: path}, overrides)).values()
    probe.read()
    return probe


def probe_scores(probe: Probe, bert: Loaded) -> Scores:
    model = bert.as_saved()
    probe.check(model.module, model.tokenizer)
    return plain_scores(probe.scores(bert))


def read_linear_probe(task: str, folder: str, overrides: Mapping[str, Any]) -> LinearProbe:
    for key in overrides:
        if not (is_input_key(key, task) or key in key_names(DataFiles).values()):
            raise InputError(f"{key} has no effect on a probe. The keys for a task's data do.")
    return LinearProbe({"task": task, "data.path": folder, **overrides})
