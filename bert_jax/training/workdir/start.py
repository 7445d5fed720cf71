"""Deciding how a run starts in its workdir: anew, by resuming, by going back, or as a branch."""

import dataclasses
import logging
import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from bert_jax.checkpoints import store
from bert_jax.checkpoints.folders import Commits
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.storage.lock import InUse
from bert_jax.tokenization import Tokenizer
from bert_jax.training.workdir import branch, rewind
from bert_jax.training.workdir.folder import (
    CONFIG,
    RECORD,
    Workdir,
    best_step_until,
    ends_run,
    has_steps_left,
    provenance_of,
    workdir_around,
)
from bert_jax.training.workdir.metrics import read_metrics, write_metrics
from bert_jax.training.workdir.provenance import Change, Provenance, listed

log = logging.getLogger(__name__)

_NEW_WORKDIR = "Use a new --workdir, with --config.init_from to start from these weights."


class StartFlags(NamedTuple):
    accept_changes: bool = False
    rewind_to: int | None = None
    branch_from: str | None = None


class PreviousRun(NamedTuple):
    """The run that a start goes on with: the one in the workdir, or a new branch's parent."""

    path: files.Path
    provenance: Provenance
    record: Mapping[str, Any]
    checkpoint: files.Path | None  # the one that was asked for, or else the latest
    is_parent: bool = False


def find_previous_run(workdir: Workdir, flags: StartFlags) -> PreviousRun | None:
    workdir.check_is_ours()
    steps = workdir.steps()
    if flags.rewind_to is not None and flags.rewind_to not in steps:
        rewinds = workdir.record().get("rewinds", [])
        if all(earlier["step"] != flags.rewind_to for earlier in rewinds):
            raise _no_such_step(workdir, flags.rewind_to)
    if parent := branch.find_parent(workdir, flags.branch_from):
        record = around.record() if (around := workdir_around(parent)) else {}
        return PreviousRun(parent, provenance_of(parent), record, parent, is_parent=True)
    if (provenance := workdir.provenance()) is None:
        return None
    step = flags.rewind_to if flags.rewind_to in steps else workdir.latest_step()
    checkpoint = workdir.checkpoint(step) if step else None
    return PreviousRun(workdir.path, provenance, workdir.record(), checkpoint)


@dataclasses.dataclass(frozen=True)
class Start:
    """A start that was found to be allowed. Nothing is written until `begin`."""

    workdir: Workdir
    provenance: Provenance
    found_steps: Sequence[int]
    changes: Sequence[Change] = ()
    checkpoint: files.Path | None = None  # to go on from
    description: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # of that checkpoint
    is_finished: bool = False
    rewinds: bool = False
    branches: bool = False

    @property
    def step(self) -> int:
        return self.description.get("step", 0)

    @property
    def first_step_to_log(self) -> int:
        """Rows from this step on will be written again."""
        return self.step + bool(self.checkpoint and "pending" not in self.description)

    def begin(self, source_runs: Mapping[str, str | None], commits: Mapping[str, Commits]) -> None:
        """Records the run. The leader calls it while it holds the lock."""
        workdir = self.workdir
        if workdir.steps() != self.found_steps:
            raise InUse(f"Another process has just trained in {workdir.path}. Start again.")
        if self.rewinds:
            rewind.set_aside_later_steps(workdir, self.step)
        record = workdir.record()
        known = {name: x for name, x in self.provenance.fingerprints.items() if x}
        is_recorded = known.items() <= record["fingerprints"].items()
        if self.is_finished and is_recorded and not (self.changes or self.rewinds):
            return
        if self.branches or not self.checkpoint:
            record |= {"id": uuid.uuid4().hex, "source_runs": dict(source_runs), "commits": {}}
        record["commits"] = {**record.get("commits", {}), **commits}
        if self.branches and self.checkpoint:
            parent = {"path": str(self.checkpoint), "step": self.step}
            record["branched_from"] = parent | {
                "fingerprint": store.read_fingerprint(self.checkpoint)
            }
            record["accepted_changes"] = []
        if self.changes:
            log.warning("Going on with changes:%s", listed(self.changes))
            changes = {change.name: (change.old, change.new) for change in self.changes}
            record["accepted_changes"].append({"step": self.step, "changes": changes})
        files.write_json(workdir.path / RECORD, record | {"fingerprints": known})
        files.write_json(workdir.path / CONFIG, self.provenance.config.to_dict())
        store.remove_unfinished(workdir.checkpoints)
        if self.branches and self.checkpoint:
            branch.copy_parent(self.checkpoint, workdir)
        if self.is_finished:
            self.drop_later_metrics()

    def drop_later_metrics(self) -> None:
        """A run that trains on calls it once its checkpoint has proved to be whole."""
        path = self.workdir.path
        write_metrics(path, [x for x in read_metrics(path) if x["step"] < self.first_step_to_log])


def plan_start(
    workdir: Workdir,
    previous: PreviousRun | None,
    new: Provenance,
    flags: StartFlags,
    callbacks: Collection[str],
) -> Start:
    """Raises InputError unless the result would be the run that `new` describes."""
    start = Start(workdir, new, workdir.steps())
    if previous is None:
        return start
    changes, checkpoint = previous.provenance.changes_to(new), previous.checkpoint
    start = dataclasses.replace(start, changes=changes, branches=previous.is_parent)
    if flags.rewind_to is not None:
        if not rewind.should_rewind(workdir, flags.rewind_to, changes):
            checkpoint = workdir.checkpoint(workdir.latest_step())
        elif flags.rewind_to in start.found_steps:
            start = dataclasses.replace(start, rewinds=True)
        else:
            raise _no_such_step(workdir, flags.rewind_to)
    if checkpoint:
        description = store.read_description(checkpoint)
        _check_changes_can_apply(previous, checkpoint, start, callbacks)
        is_finished = ends_run(description, new.config, callbacks)
        start = dataclasses.replace(
            start, checkpoint=checkpoint, description=description, is_finished=is_finished
        )
    unasked = [c for c in changes if not (previous.is_parent and branch.may_differ(c.name))]
    if unasked and not flags.accept_changes:
        raise InputError(
            f"{previous.path} holds a run with other settings:{listed(unasked)}\n"
            "Use a new --workdir, or go on under the new ones with --accept_changes."
        )
    return start


def check_same_vocabulary_and_labels(
    previous: PreviousRun | None, tokenizer: Tokenizer, labels: tuple[str, ...]
) -> None:
    if previous is None or previous.checkpoint is None:
        return
    if (stored := store.read_tokenizer(previous.checkpoint)) != tokenizer:
        raise InputError(
            f"The run in {previous.path} has another vocabulary than data.path or init_from now "
            f"has: {stored.difference_from(tokenizer)}. So their fingerprint differs too. "
            "Use a new --workdir."
        )
    if (names := tuple(store.read_description(previous.checkpoint)["labels"])) != labels:
        raise InputError(
            f"The run in {previous.path} has the labels {names}, and this one {labels}. "
            "Use a new --workdir."
        )


def _check_changes_can_apply(
    previous: PreviousRun, checkpoint: files.Path, start: Start, callbacks: Collection[str]
) -> None:
    """Refuses what `--accept_changes` cannot make right."""
    where, changes, new = previous.path, listed(start.changes), start.provenance
    if fatal := [change.name for change in start.changes if change.is_fatal]:
        if all(name.startswith("fingerprint") for name in fatal):
            raise InputError(
                f"{where} holds a run that was given other weights:{changes}\n"
                "That model was replaced, or was made again since. Use a new --workdir."
            )
        raise InputError(f"{where} holds another model or optimizer:{changes}\n{_NEW_WORKDIR}")
    description = store.read_description(checkpoint)
    # Returning to the checkpoint's own settings is fine, as after an extension was given up.
    differs = start.branches or (start.changes and provenance_of(checkpoint).changes_to(new))
    if differs and not has_steps_left(description, new.config, callbacks):
        raise InputError(
            f"Nothing is left to train after step {description['step']:,} of {where}, so it cannot "
            f"take other settings:{changes}\nRaise train.steps. Or else: {_NEW_WORKDIR}"
        )
    # The best step would be chosen on other data, or might never have seen the new data.
    data = {"fingerprint of data.train", "fingerprint of data.dev"}
    if data & {change.name for change in start.changes} and best_step_until(checkpoint):
        raise InputError(
            f"{where} holds a run that chose its best step with other data:{changes}\n"
            + _NEW_WORKDIR
        )


def _no_such_step(workdir: Workdir, step: int) -> InputError:
    return InputError(f"--rewind_to: {workdir.path} has no step {step}, only {workdir.steps()}.")
