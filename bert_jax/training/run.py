"""Setting any run up. Every check comes before anything compiles."""

import functools
import hashlib
import json
import logging
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from bert_jax.checkpoints.writer import Retention
from bert_jax.config.behavior import NEWEST, OLDEST
from bert_jax.config.checks import changed_values, checked, warn_of_shadowed_keys
from bert_jax.config.curriculum import Phase, phases_of
from bert_jax.config.kinds import MODEL, PATH
from bert_jax.config.registry import read
from bert_jax.config.schema import Config, all_keys, flatten
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.parallel import hosts, sharding
from bert_jax.parallel.mesh import MeshShape
from bert_jax.storage import files
from bert_jax.tasks.catalog import task_kind
from bert_jax.tasks.task import Task
from bert_jax.training import loop, preflight
from bert_jax.training.frozen_features import attach_frozen_features
from bert_jax.training.inheritance import keeps_head
from bert_jax.training.origin import Origins
from bert_jax.training.rewind import rewind
from bert_jax.training.step import Steps
from bert_jax.training.workdir import Workdir

log = logging.getLogger(__name__)


def run(
    config: Config,
    workdir: files.PathLike,
    accept_changes: bool = False,
    verb: str | None = None,
    rewind_to: int | None = None,
) -> dict[str, Any]:
    """Starts or resumes a run, and returns the step and the scores of its model.

    With a `verb`, a config for the other kind of run is refused.
    """
    hosts.join()
    with hosts.together():
        config, folder = checked(config), Workdir(workdir)
        kind = kind_for(config, verb)
        phases = kind.check_config(config)
        warn_of_shadowed_keys(config)
        if config.data.order_version is None:
            stored = folder.stored_config()
            version = NEWEST if stored is None else stored.data.order_version or OLDEST
            config = checked(config, {"data.order_version": version})
        origins = Origins.find(config, folder)
        tokenizer = kind.choose_tokenizer(config, origins.start.tokenizer)
        origins = origins.grown_for(tokenizer)
        config = origins.fill(config, tokenizer.vocab_size)
        mesh = build_mesh(config, phases, jax.devices())
        teacher = origins.teacher_for(config, tokenizer)
        task = kind.open(config, tokenizer, sharding.batch_shards(mesh), teacher)
        steps = Steps(task.objective, task.config, mesh)
    fingerprints = {**task.fingerprints, **origins.fingerprints()}
    _check_hosts_agree(task.config, fingerprints)
    _warn_of_long_warmups(phases_of(task.config))
    preflight.check_devices(mesh)
    with folder.locked():
        preflight.check_workdir(folder.path)
        with hosts.together():
            if rewind_to is not None and hosts.is_leader():
                folder.changes_for(task.config, fingerprints, accept_changes)
                rewind(folder, rewind_to, [changed_values(task.config), fingerprints])
        with hosts.together():
            folder.check_same_vocabulary_and_labels(task.tokenizer, task.labels)
            if hosts.is_leader():
                folder.begin(task.config, fingerprints, accept_changes)
        if folder.is_finished():
            log.info("The run in %s is finished, at step %d.", folder.path, folder.latest_step())
        else:
            with hosts.together():
                retention, last_step = read(Retention, config), task.config.train.steps
                preflight.check_room(folder.checkpoints, steps.state_shapes, retention, last_step)
            log.info("Mesh of %s devices: %s.", mesh.devices.flat[0].device_kind, dict(mesh.shape))
            keep_head = bool(origins.start.source) and keeps_head(
                origins.start.source, config, task.fingerprints
            )
            inherited = origins.params_for(task.objective, task.labels, keep_head)
            del origins  # So that the loop can free the weights in host memory.
            attach_frozen_features(task, mesh, inherited, folder.latest_checkpoint())
            loop.train(task, steps, folder, inherited)
        folder.check_ended_well()
        return folder.outcome()


pretrain = functools.partial(run, verb="pretrain")
finetune = functools.partial(run, verb="finetune")


def kind_for(config: ConfigDict, verb: str | None) -> type[Task]:
    kind = task_kind(config)
    if verb not in (None, kind.verb):
        raise InputError(
            f"task is {config.task}, so this config is for `bert-jax {kind.verb}`. For {verb}, "
            f"start from one of its own, as `bert-jax {verb} --help` shows."
        )
    return kind


def build_mesh(config: ConfigDict, phases: Sequence[Phase], devices: Sequence[Any]) -> Mesh:
    """One that the config's model splits over."""
    arch = Architecture.from_config(config.model)
    mesh = read(MeshShape, config).build(devices, arch.hidden_size, phases)
    sharding.check_model_splits(mesh, arch)
    return mesh


def _warn_of_long_warmups(phases: Sequence[Phase]) -> None:
    if any(p.schedule.warmup_steps > p.schedule.stop - p.schedule.start for p in phases):
        log.warning(
            "The warm-up outlasts its steps, so the peak is never reached: see train.warmup."
        )


def _check_hosts_agree(config: ConfigDict, fingerprints: dict[str, str | None]) -> None:
    """Paths may differ between hosts. What lies there may not."""
    paths = {name for name, key in all_keys().items() if key.kind in (MODEL, PATH)}
    values = {name: value for name, value in flatten(config).items() if name not in paths}
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
    views = hosts.exchange({"the config": digest, **fingerprints})
    for host, view in enumerate(views):
        if different := [name for name in view if view[name] != views[0].get(name)]:
            raise InputError(f"Hosts 0 and {host} differ in {' and '.join(different)}.")
