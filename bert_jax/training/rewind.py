"""Going back to an earlier checkpoint. The later ones are set aside, and never deleted."""

import logging
import os

import fsspec

from bert_jax.checkpoints import digests, store
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.training.metrics import METRICS
from bert_jax.training.workdir import CONFIG, RECORD, Workdir

log = logging.getLogger(__name__)

REWOUND = "rewound"


def rewind(workdir: Workdir, step: int, settings: object) -> None:
    """Once for each step and settings, since a launcher repeats its command after a preemption."""
    record, steps = workdir.record(), store.list_steps(workdir.checkpoints)
    done = record.setdefault("rewinds", [])
    if (request := {"step": step, "settings": digests.of_json(settings)}) in done:
        log.warning(
            f"The run has already gone back to step {step} with this config and data, so it goes "
            f"on. To go back again, move the later steps out of {workdir.checkpoints}."
        )
        return
    if step not in steps:
        raise InputError(f"--rewind_to: {workdir.path} has no step {step}, only {steps}.")
    aside = workdir.path / REWOUND / str(len(done) + 1)
    files.make_dir(aside / store.CHECKPOINTS)
    for name in (CONFIG, METRICS):
        if (workdir.path / name).exists():
            files.write_bytes(aside / name, (workdir.path / name).read_bytes())
    for later in (str(known) for known in reversed(steps) if known > step):
        _move(workdir.checkpoints / later, aside / store.CHECKPOINTS / later)
    files.write_json(workdir.path / RECORD, record | {"rewinds": [*done, request]})
    log.info("Went back to step %d. The later steps are in %s.", step, aside)


def _move(checkpoint: files.Path, target: files.Path) -> None:
    if not files.is_remote(checkpoint):
        checkpoint.rename(target)
        return
    # A bucket cannot rename. At every moment one of the two must be whole.
    fsspec.filesystem("gcs").copy(f"{os.fspath(checkpoint)}/", os.fspath(target), recursive=True)
    (checkpoint / store.COMMITTED).unlink()
    checkpoint.rmtree()
