"""Starting a new workdir from a step of another run, which is only read."""

import logging

from bert_jax.checkpoints import store
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.training.workdir.folder import Workdir, best_step_until, workdir_around
from bert_jax.training.workdir.metrics import read_metrics, write_metrics

log = logging.getLogger(__name__)

# The beginnings of the names of what a branch may change without --accept_changes.
_MAY_DIFFER = (
    *("train.steps", "train.epochs", "train.learning_rate", "train.warmup", "train.decay"),
    *(
        "curriculum.",
        "data.weights",
        "fingerprint of data.path",
        "fingerprint of the code of train.",
    ),
)


def may_differ(name: str) -> bool:
    """Whether a change is to the run's length, its schedule or its mixture."""
    is_key_of_a_decay = name.startswith("train.") and name.count(".") == 2
    return name.startswith(_MAY_DIFFER) or is_key_of_a_decay


def find_parent(workdir: Workdir, name: str | None) -> files.Path | None:
    """The checkpoint to copy. None if the run is no branch, or already has steps of its own."""
    recorded, has_steps = workdir.record().get("branched_from"), bool(workdir.latest_step())
    if name is None:
        if recorded and not has_steps:
            raise InputError(f"{workdir.path} is a branch: pass --branch_from={recorded['path']}")
        return None
    parent = files.as_path(name)
    if has_steps and recorded and recorded["path"] == str(parent) and not parent.exists():
        return None
    _check_can_be_resumed(parent)
    if not has_steps:
        return parent
    if not recorded or recorded["fingerprint"] != store.read_fingerprint(parent):
        raise InputError(
            f"{workdir.path} holds a run that did not branch from what is now in {parent}. "
            "Use a new --workdir."
        )
    return None


def copy_parent(parent: files.Path, workdir: Workdir) -> None:
    """Gives the workdir the parent's step, and its best step and its metrics up to there."""
    step = store.read_description(parent)["step"]
    rows = read_metrics(around.path) if (around := workdir_around(parent)) else []
    write_metrics(workdir.path, [row for row in rows if row["step"] <= step])
    store.copy_checkpoint(parent, workdir.checkpoint(step))
    if around and (best := best_step_until(parent)) not in (0, step):
        store.copy_checkpoint(around.checkpoint(best), workdir.checkpoint(best))
    log.info("Branched from %s.", parent)


def _check_can_be_resumed(parent: files.Path) -> None:
    if not store.is_checkpoint(parent) or Workdir(parent).steps():
        steps = Workdir(parent).steps()
        hint = f" Its steps are {steps}, as in {parent}/checkpoints/{steps[-1]}." if steps else ""
        raise InputError(f"--branch_from: {parent} is not a checkpoint.{hint}")
    if not store.can_be_resumed(parent):
        raise InputError(
            f"--branch_from: {parent} has no optimizer state. To start from its weights, use "
            "--config.init_from."
        )
