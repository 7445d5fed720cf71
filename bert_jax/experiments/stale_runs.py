"""Finding a sweep's runs that were made with other settings, or from what a path held earlier."""

import collections
import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from bert_jax.checkpoints import store
from bert_jax.config.registry import DEFINED_IN
from bert_jax.config.schema import Scope, all_keys, flatten
from bert_jax.experiments.run_keys import users_callbacks
from bert_jax.storage import files
from bert_jax.training.workdir.folder import RECORD, Workdir
from bert_jax.training.workdir.provenance import changed_contents

# The keys which, beside the files' contents, decide a fingerprint of labelled data.
_READING = (
    *("path", "train", "dev", "train_limit", "dev_limit", "dev_fraction", "dev_seed"),
    *("text_columns", "label_column", "label_columns", "word_column"),
    *("regression", "multi_label", "ignore_labels", "encoding"),
)
# These keys also change the records that a file gives. A task never respells them.
_CHOICES = ("train_rows", "dev_rows", "unused_columns", "label_separator", "label_ticks")


def alterations(workdir: Workdir, settings: Mapping[str, Any] | None) -> str:
    """Says how a run departs from the plan's `settings`, now or for some of its steps.

    It is empty if the run does not. A sweep of an earlier release has recorded no settings.
    """
    if (config := workdir.stored_config()) is None:
        return ""
    changes = []
    if settings is not None:
        planned = {n: k.default for n, k in all_keys().items() if k.scope is not Scope.RESUMABLE}
        planned |= {"train.callbacks": [], **settings}
        found = flatten(config)
        found["train.callbacks"] = users_callbacks(found)
        # A task may respell the keys that say how to read, and its fingerprints stand for them.
        planned |= {f"data.{name}": None for name in _READING}
        # A key that the plan leaves as None is the run's to fill in.
        stated = {n: x for n, x in planned.items() if x is not None and found.get(n) is not None}
        changes = changed_contents(_as_text(stated), _as_text(found))
    by_step: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
    for accepted in workdir.record()["accepted_changes"]:
        before, after = by_step.setdefault(accepted["step"], ({}, {}))
        for name, (old, new) in accepted["changes"].items():
            before[name], after[name] = before.get(name, old), new
    for step, (before, after) in by_step.items():
        changes += changed_contents(_as_text(before), _as_text(after)) if step else []
    texts = (f"{c.name.removeprefix('fingerprint of ')}: {c.old} -> {c.new}" for c in changes)
    return "; ".join(dict.fromkeys(texts))


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: json.dumps(value) for name, value in values.items()}


def stale_runs(folder: files.Path, names: Iterable[str]) -> dict[str, str]:
    """Each one's name, and the key whose contents differ from those that the newest run found."""
    found = collections.defaultdict(list)
    for name in names:
        workdir = Workdir(folder / name)
        if (stored := workdir.provenance()) is None or not (workdir.path / RECORD).exists():
            continue
        values, started = flatten(stored.config), (workdir.path / RECORD).stat().mtime
        for key, fingerprint in stored.fingerprints.items():
            reading = _reading(values) if key.startswith("data.") else []
            found[key, values.get(key), repr(reading)].append((started, name, {key: fingerprint}))
    return {
        name: key
        for (key, *_), runs in found.items()
        for _, name, fingerprints in runs
        if changed_contents(fingerprints, max(runs)[2])
    }


def _reading(values: Mapping[str, Any]) -> list[Any]:
    """The values which, beside the contents of its path, decide the fingerprint of a run's data."""
    of_parts = (n for n in values if n.startswith("data.") and n.count(".") == 2)
    names = ["task", "data.source", *sorted(n for n in of_parts if not n.endswith(DEFINED_IN))]
    if values["task"]:
        names += [f"data.{name}" for name in (*_READING, *_CHOICES)]
        names += ["behavior_version"] if values["data.dev_fraction"] else []
    elif values["data.source"] != "corpus":
        names.append("seed")  # A user's source may draw its examples with it.
    return [values[name] for name in names]


class Parents:
    """A sweep's pre-training runs, which may have been deleted and made again."""

    def __init__(self, folder: files.Path) -> None:
        self._folder, self._fingerprint = folder, functools.cache(store.read_fingerprint)

    def has_changed(self, parent: str, step: int | None, child: str) -> bool:
        """Whether the parent's weights differ from those that the child started from."""
        recorded = Workdir(self._folder / child).record()["fingerprints"]
        return bool(changed_contents(recorded, {"init_from": self.fingerprint(parent, step)}))

    def fingerprint(self, parent: str, step: int | None) -> str | None:
        """That of the weights at a step. None if the run is unfinished, or the step is gone."""
        workdir = Workdir(self._folder / parent)
        checkpoint = workdir.checkpoint(step or workdir.latest_step())
        is_there = workdir.is_finished() and checkpoint.exists()
        return self._fingerprint(checkpoint) if is_there else None
