"""Going back to an earlier checkpoint. The later ones are set aside, and never deleted."""

import logging
from collections.abc import Sequence

from bert_jax.checkpoints import store
from bert_jax.storage import files
from bert_jax.training.workdir.folder import CONFIG, RECORD, Workdir
from bert_jax.training.workdir.metrics import METRICS
from bert_jax.training.workdir.provenance import Change

log = logging.getLogger(__name__)

REWOUND = "rewound"


def should_rewind(workdir: Workdir, step: int, changes: Sequence[Change]) -> bool:
    """Launchers repeat their command, so the run goes back again only if there is a new reason."""
    if all(rewind["step"] != step for rewind in workdir.record().get("rewinds", [])):
        return True
    latest = workdir.checkpoint(workdir.latest_step())
    if not store.is_intact(latest) or store.has_blown_up(store.read_description(latest)):
        return True
    if changes and not any(c.name == "train.steps" and c.new > c.old for c in changes):
        return True
    log.warning(f"The run has already gone back to step {step}, and is sound since. It goes on.")
    return False


def set_aside_later_steps(workdir: Workdir, step: int) -> None:
    record = workdir.record()
    rewinds = [*record.get("rewinds", []), {"step": step}]
    aside = workdir.path / REWOUND / str(len(rewinds))
    files.make_dir(aside / store.CHECKPOINTS)
    for name in (CONFIG, METRICS):
        if (workdir.path / name).exists():
            files.write_bytes(aside / name, (workdir.path / name).read_bytes())
    for later in reversed([known for known in workdir.steps() if known > step]):
        _move(workdir.checkpoint(later), aside / store.CHECKPOINTS / str(later))
    for accepted in record["accepted_changes"]:  # They now apply from this step on.
        accepted["step"] = min(accepted["step"], step)
    files.write_json(workdir.path / RECORD, record | {"rewinds": rewinds})
    log.info("Went back to step %d. The later steps are in %s.", step, aside)


def _move(checkpoint: files.Path, target: files.Path) -> None:
    if files.is_remote(checkpoint):  # A bucket cannot rename.
        store.copy_checkpoint(checkpoint, target)
        store.delete_checkpoint(checkpoint)
    else:
        checkpoint.rename(target)
