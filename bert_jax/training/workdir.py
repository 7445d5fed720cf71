"""A run's folder: who may write to it, and whether a new start continues the same run."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from bert_jax.checkpoints import store
from bert_jax.config.checks import checked, values_in_scope
from bert_jax.config.registry import values_of
from bert_jax.config.schema import Scope, value_at
from bert_jax.errors import Diverged, InputError
from bert_jax.model import Architecture
from bert_jax.parallel import hosts
from bert_jax.storage import files
from bert_jax.storage.lock import FolderLock
from bert_jax.tokenization import Tokenizer
from bert_jax.training.metrics import METRICS, TENSORBOARD, read_metrics

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
CONFIG = "config.json"
ANALYSIS = "dev_analysis.json"
RECORD = store.RUN_RECORD
_RECORD_FIELDS = {"fingerprints": dict, "accepted_changes": list}

Changes = dict[str, tuple[Any, Any]]  # the old and the new value of each


class Workdir:
    def __init__(self, path: files.PathLike) -> None:
        self.path = files.as_path(path)
        self.checkpoints = self.path / store.CHECKPOINTS
        self._lock = FolderLock(self.path)

    def latest_step(self) -> int:
        """0 if nothing is saved."""
        return max(store.list_steps(self.checkpoints), default=0)

    def latest_checkpoint(self) -> files.Path | None:
        return self.checkpoints / str(step) if (step := self.latest_step()) else None

    def is_finished(self) -> bool:
        """At its last step, or stopped by `eval.patience`."""
        if not (step := self.latest_step()) or (config := self.stored_config()) is None:
            return False
        if step >= config.train.steps or config.eval.patience is None:
            return step >= config.train.steps
        return store.read_best(self.checkpoints).has_lost_patience(step, self.outcome(step), config)

    def has_blown_up(self) -> bool:
        """Whether the step that the run stands for is worse than an untrained model."""
        health = store.read_health(self.checkpoints)
        return health.is_worse_than_untrained and not store.has_best(self.checkpoints)

    def check_ended_well(self) -> None:
        if self.has_blown_up():
            way_back = store.read_health(self.checkpoints).way_back(
                store.list_steps(self.checkpoints)
            )
            raise Diverged(f"The run ended at a loss worse than an untrained model's. {way_back}")

    def write_analysis(self, step: int, tables: Mapping[str, Any]) -> None:
        """It quotes dev data, so it is not in the checkpoint, which may be given away."""
        if tables and hosts.is_leader():
            files.write_json(self.path / ANALYSIS, {"step": step, "tables": tables})

    def read_analysis(self, step: int) -> dict[str, list[list[str]]]:
        stored = files.read_json(path) if (path := self.path / ANALYSIS).exists() else {}
        return stored["tables"] if stored.get("step") == step else {}

    def outcome(self, step: int | None = None) -> dict[str, Any]:
        """The step and scores of a checkpoint: by default the one that the run stands for."""
        step = step or store.chosen_step(self.checkpoints)
        return {"step": step, **store.read_description(self.checkpoints / str(step))["scores"]}

    def stored_config(self) -> ConfigDict | None:
        """The config of the run that is here, if one has begun."""
        if (self.path / RECORD).exists():
            self.record()  # Checks the version.
            if self.latest_step() or read_metrics(self.path):
                return checked(files.read_json(self.path / CONFIG))
        elif checkpoint := self.latest_checkpoint():  # Copied here without the rest.
            return checked(store.read_description(checkpoint)["config"])
        return None

    def record(self) -> dict[str, Any]:
        if not (self.path / RECORD).exists():
            return {"format_version": FORMAT_VERSION, "fingerprints": {}, "accepted_changes": []}
        record = files.read_json(self.path / RECORD)
        files.check_format(record, FORMAT_VERSION, self.path / RECORD, _RECORD_FIELDS)
        return record

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The leader holds the lock for all hosts."""
        with contextlib.ExitStack() as stack:
            with hosts.together():
                if hosts.is_leader():
                    self._check_not_someone_elses()
                    stack.enter_context(self._lock)
            yield

    def check_lock(self) -> None:
        with hosts.together():
            if hosts.is_leader():
                self._lock.check_held()

    def begin(
        self, config: ConfigDict, fingerprints: dict[str, str | None], accept_changes: bool
    ) -> None:
        """Records the run, unless it would give other results than the run that is here."""
        record = self.record()
        if changes := self.changes_for(config, fingerprints, accept_changes):
            log.warning("Going on with changes:%s", _listed(changes))
            record["accepted_changes"].append({"step": self.latest_step(), "changes": changes})
        files.write_json(self.path / RECORD, record | {"fingerprints": fingerprints})
        files.write_json(self.path / CONFIG, config.to_dict())
        store.remove_unfinished(self.checkpoints)

    def changes_for(
        self, config: ConfigDict, fingerprints: dict[str, str | None] | None, accept_changes: bool
    ) -> Changes:
        """From the run that is here. It raises unless the run may go on with them."""
        fixed = self._changed_keys(config, Scope.WEIGHTS, Scope.STATE)
        changes = fixed | self._changed_keys(config, Scope.RUN)
        if fingerprints is not None and self.stored_config() is not None:
            pairs = {n: (x, fingerprints.get(n)) for n, x in self.record()["fingerprints"].items()}
            changes |= {f"fingerprint of {n}": p for n, p in pairs.items() if p[0] != p[1]}
        listed = _listed(changes)
        if self.latest_step() and fixed:
            raise InputError(
                f"{self.path} holds another model or optimizer:{listed}\n"
                "Use a new --workdir, with --config.init_from to start from these weights."
            )
        if "fingerprint of data.dev" in changes and store.has_best(self.checkpoints):
            raise InputError(
                f"{self.path} holds a run that chose its best step on other dev data:{listed}\n"
                "Use a new --workdir, with --config.init_from to start from these weights."
            )
        if changes and not accept_changes:
            raise InputError(
                f"{self.path} holds a run with other settings:{listed}\n"
                "Use a new --workdir, or go on under the new ones with --accept_changes."
            )
        return changes

    def check_same_vocabulary_and_labels(self, tokenizer: Tokenizer, labels: Sequence[str]) -> None:
        if (checkpoint := self.latest_checkpoint()) is None:
            return
        if (own := store.read_tokenizer(checkpoint)) != tokenizer:
            raise InputError(
                f"The run in {self.path} has another vocabulary than data.path or init_from now "
                f"has: {own.difference_from(tokenizer)}. So their fingerprint differs too. "
                "Use a new --workdir."
            )
        if (stored := tuple(store.read_description(checkpoint)["labels"])) != labels:
            raise InputError(
                f"The run in {self.path} has the labels {stored}, and this one {labels}. "
                "Use a new --workdir."
            )

    def _changed_keys(self, config: ConfigDict, *scopes: Scope) -> Changes:
        if (stored := self.stored_config()) is None:
            return {}
        # A run from before a model's key existed has None there, which stands for its default.
        stored = checked(stored, values_of(Architecture.from_config(stored.model)))
        old, new = values_in_scope(stored, *scopes), values_in_scope(config, *scopes)
        old.pop("data.order_version", None), new.pop("data.order_version", None)
        # Their paths may change, but they are part of what is trained.
        for name in ("readout.twin", "objective.teacher") if Scope.STATE in scopes else ():
            old[f"{name} is set"] = value_at(stored, name) is not None
            new[f"{name} is set"] = value_at(config, name) is not None
        pairs = {name: (old.get(name), new.get(name)) for name in old | new}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    def _check_not_someone_elses(self) -> None:
        if (self.path / RECORD).exists():
            return
        strangers = [self.path / name for name in (CONFIG, METRICS, TENSORBOARD)]
        strangers += [p for p in files.list_dir(self.checkpoints) if not (p / "run").exists()]
        if found := [path for path in strangers if path.exists()]:
            raise InputError(
                f"--workdir: {found[0]} is not from a bert_jax run, and a run would overwrite it. "
                "Choose a new folder."
            )


def _listed(changes: Changes) -> str:
    return "".join(f"\n  {name}: {old} -> {new}" for name, (old, new) in changes.items())
