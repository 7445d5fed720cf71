"""Reading and locking a run's folder."""

import contextlib
import logging
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from bert_jax.checkpoints import store
from bert_jax.config.schema import Config, value_at
from bert_jax.errors import InputError
from bert_jax.parallel import hosts
from bert_jax.storage import files
from bert_jax.storage.lock import FolderLock
from bert_jax.training.workdir.metrics import METRICS, TENSORBOARD, read_metrics
from bert_jax.training.workdir.provenance import Provenance

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
CONFIG = "config.json"
ANALYSIS = "dev_analysis.json"
RECORD = store.RUN_RECORD
_RECORD_FIELDS = {"fingerprints": dict, "accepted_changes": list}


class Workdir:
    def __init__(self, path: files.PathLike) -> None:
        self.path = files.as_path(path)
        self.checkpoints = self.path / store.CHECKPOINTS
        self._lock = FolderLock(self.path)

    def steps(self) -> list[int]:
        return store.list_steps(self.checkpoints)

    def latest_step(self) -> int:
        """0 if nothing is saved."""
        return max(self.steps(), default=0)

    def checkpoint(self, step: int) -> files.Path:
        return self.checkpoints / str(step)

    def description(self, step: int) -> dict[str, Any]:
        return store.read_description(self.checkpoint(step))

    def is_finished(self) -> bool:
        if not (step := self.latest_step()) or (config := self.stored_config()) is None:
            return False
        return ends_run(self.description(step), config)

    def has_blown_up(self) -> bool:
        """Whether the best checkpoint, or else the latest, is worse than an untrained model."""
        return store.has_blown_up(self.description(store.chosen_step(self.checkpoints)))

    def outcome(self, step: int | None = None) -> dict[str, Any]:
        """The step and scores of a checkpoint: by default of the best, or else of the latest."""
        step = step or store.chosen_step(self.checkpoints)
        return {"step": step, **self.description(step)["scores"]}

    def write_analysis(self, step: int, tables: Mapping[str, Any]) -> None:
        """The tables quote dev data, so they stay out of the checkpoint, which may be shared."""
        if tables and hosts.is_leader():
            files.write_json(self.path / ANALYSIS, {"step": step, "tables": tables})

    def read_analysis(self, step: int) -> dict[str, list[list[str]]]:
        stored = files.read_json(path) if (path := self.path / ANALYSIS).exists() else {}
        return stored["tables"] if stored.get("step") == step else {}

    def provenance(self) -> Provenance | None:
        """What the run here was made from. None if no run has begun."""
        if (self.path / RECORD).exists():
            fingerprints = self.record()["fingerprints"]
            if self.latest_step() or read_metrics(self.path):
                return Provenance.stored(files.read_json(self.path / CONFIG), fingerprints)
        elif step := self.latest_step():  # The checkpoint was copied here without the rest.
            return provenance_of(self.checkpoint(step))
        return None

    def stored_config(self) -> ConfigDict | None:
        return provenance.config if (provenance := self.provenance()) else None

    def record(self) -> dict[str, Any]:
        """The contents of `run.json`."""
        if not (self.path / RECORD).exists():
            return {"format_version": FORMAT_VERSION, "fingerprints": {}, "accepted_changes": []}
        record = files.read_json(self.path / RECORD)
        files.check_format(record, FORMAT_VERSION, self.path / RECORD, _RECORD_FIELDS)
        return record

    def check_is_ours(self) -> None:
        """Refuses a folder in which a run would overwrite files, or be hidden by another model."""
        if (self.path / RECORD).exists():
            return
        if store.is_checkpoint(self.path) or store.is_in_a_run(self.path):
            raise InputError(
                f"--workdir: {self.path} is a saved model or a step of another run, and not from a "
                "bert_jax run of its own. Choose a new folder."
            )
        names = (CONFIG, "bert_config.json", METRICS, TENSORBOARD)
        strangers = [self.path / name for name in names]
        strangers += [p for p in files.list_dir(self.checkpoints) if not (p / "run").exists()]
        if found := [path for path in strangers if path.exists()]:
            raise InputError(
                f"--workdir: {found[0]} is not from a bert_jax run, and a run would overwrite it. "
                "Choose a new folder."
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The leader holds the lock for all hosts."""
        with contextlib.ExitStack() as stack:
            with hosts.together():
                if hosts.is_leader():
                    stack.enter_context(self._lock)
            yield

    def check_lock(self) -> None:
        with hosts.together():
            if hosts.is_leader():
                self._lock.check_held()


def workdir_around(checkpoint: files.Path) -> Workdir | None:
    return Workdir(checkpoint.parent.parent) if store.is_in_a_run(checkpoint) else None


def best_step_until(checkpoint: files.Path) -> int:
    """The best on dev of a checkpoint and of the steps that its workdir has before it, or 0."""
    last, workdir = store.read_description(checkpoint), workdir_around(checkpoint)
    if not (workdir and last.get("best_by")):
        return store.best_of([last])
    return store.best_of(workdir.description(n) for n in workdir.steps() if n <= last["step"])


def provenance_of(checkpoint: files.Path) -> Provenance:
    """What one checkpoint was made from. An older one leaves its fingerprints to its workdir."""
    description, workdir = store.read_description(checkpoint), workdir_around(checkpoint)
    fingerprints = workdir.record()["fingerprints"] if workdir else {}
    return Provenance.stored(description["config"], description.get("fingerprints", fingerprints))


def has_steps_left(
    description: Mapping[str, Any], config: Config, callbacks: Collection[str] | None = None
) -> bool:
    """Whether a run of `config` would train on from a checkpoint.

    A callback's stop holds while the run has the same length and that callback. `callbacks` names
    those that it has, if they are known.
    """
    step, steps = description["step"], value_at(config, "train.steps")
    stopper = description.get("stopped_by")
    is_stopped = stopper and (callbacks is None or stopper in callbacks)
    if step >= steps or (is_stopped and steps == description["config"]["train"]["steps"]):
        return False
    if not (patience := value_at(config, "eval.patience")) or not description["scores"]:
        return True
    return step - description.get("gained_at", step) < patience * value_at(config, "eval.every")


def ends_run(
    description: Mapping[str, Any], config: Config, callbacks: Collection[str] | None = None
) -> bool:
    """Whether a checkpoint is complete with its scores, and no step is left after it."""
    return not ("pending" in description or has_steps_left(description, config, callbacks))
