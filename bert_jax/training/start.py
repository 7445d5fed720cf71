"""What every run checks before it takes its workdir."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterator

from ml_collections import ConfigDict

from bert_jax.checkpoints import store
from bert_jax.config import KEYS, PATH, flatten
from bert_jax.curriculum import phases_of
from bert_jax.errors import InputError
from bert_jax.tasks.task import Task
from bert_jax.training import hosts
from bert_jax.training.step import Steps
from bert_jax.training.workdir import Workdir

log = logging.getLogger(__name__)


@contextlib.contextmanager
def started(
    task: Task, steps: Steps, workdir: Workdir, origins: dict[str, str | None], accept_changes: bool
) -> Iterator[None]:
    """Locks the workdir and records the run. `origins` are the fingerprints of its sources."""
    config, mesh = steps.config, steps.mesh
    fingerprints = {**task.fingerprints, **origins}
    _check_hosts_agree(config, fingerprints)
    for schedule in {phase.schedule for phase in phases_of(config)}:
        if schedule.warmup_steps > schedule.stop - schedule.start:
            log.warning(
                "The warm-up outlasts its steps, so the peak is never reached: see train.warmup."
            )
    with workdir.locked():
        with hosts.together():
            _check_weights_keep_their_meaning(task, workdir)
            if hosts.is_leader():
                workdir.begin(config, fingerprints, accept_changes)
        log.info("Mesh of %s devices: %s.", mesh.devices.flat[0].device_kind, dict(mesh.shape))
        yield


def _check_weights_keep_their_meaning(task: Task, workdir: Workdir) -> None:
    if (checkpoint := workdir.latest_checkpoint()) is None:
        return
    if store.read_tokenizer(checkpoint) != task.tokenizer:
        raise InputError(
            f"The run in {workdir.path} has another vocabulary than data.path or init_from now "
            "has, so their fingerprint differs too. Use a new --workdir."
        )
    if (labels := tuple(store.read_description(checkpoint)["labels"])) != task.labels:
        raise InputError(
            f"The run in {workdir.path} has the labels {labels}, and this one {task.labels}. "
            "Use a new --workdir."
        )


def _check_hosts_agree(config: ConfigDict, fingerprints: dict[str, str | None]) -> None:
    """Paths may differ between hosts. What lies there may not."""
    settings = {name: v for name, v in flatten(config).items() if KEYS[name].kind is not PATH}
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
    views = hosts.exchange({"the config": digest, **fingerprints})
    for host, view in enumerate(views):
        if different := [name for name in view if view[name] != views[0].get(name)]:
            raise InputError(f"Hosts 0 and {host} differ in {' and '.join(different)}.")
