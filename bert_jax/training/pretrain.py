"""Setting a pre-training run up. Every check comes before anything compiles."""

import dataclasses
import hashlib
import json
import logging
from typing import Any

import jax
from ml_collections import ConfigDict

from bert_jax.checkpoints import store
from bert_jax.config import KEYS, checked, flatten
from bert_jax.curriculum import phases_of
from bert_jax.data.corpus import Corpus
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.storage import files
from bert_jax.tasks.pretraining import Pretraining
from bert_jax.training import hosts, sharding
from bert_jax.training.loop import train
from bert_jax.training.origin import find_origin
from bert_jax.training.step import Steps
from bert_jax.training.workdir import Workdir

log = logging.getLogger(__name__)


def pretrain(
    config: ConfigDict, workdir: files.PathLike, accept_changes: bool = False
) -> dict[str, Any]:
    """Starts or resumes a run, and returns its last step and held-out scores."""
    hosts.join()
    with hosts.together():
        config, folder = checked(config), Workdir(workdir)
        phases = phases_of(config)
        if config.data.path is None:
            raise InputError("Set --config.data.path to a corpus made by `bert-jax prepare`.")
        corpus = Corpus.open(config.data.path)
        origin = find_origin(config, folder, corpus.tokenizer)
        arch = Architecture.from_config(origin.fill(config).model, corpus.tokenizer.vocab_size)
        config = checked(config, flatten({"model": dataclasses.asdict(arch)}))
        mesh = sharding.build_mesh(config, jax.devices())
        sharding.check_divisible(config, mesh, arch, phases)
        task = Pretraining(config, arch, corpus)
    fingerprints = {"data.path": task.fingerprint, "init_from": origin.fingerprint}
    _check_hosts_agree(config, fingerprints)
    for schedule in {phase.schedule for phase in phases}:
        if schedule.warmup_steps > schedule.stop - schedule.start:
            log.warning(
                "The warm-up outlasts its steps, so the peak is never reached: see train.warmup."
            )

    with folder.locked():
        with hosts.together():
            checkpoint = folder.latest_checkpoint()
            if checkpoint and store.read_tokenizer(checkpoint) != corpus.tokenizer:
                raise InputError(
                    f"data.path: {config.data.path} was prepared with another vocabulary than the "
                    f"run in {folder.path}, so its fingerprint differs too. Use a new --workdir."
                )
            if hosts.is_leader():
                folder.begin(config, fingerprints, accept_changes)
        log.info("Mesh of %s devices: %s.", mesh.devices.flat[0].device_kind, dict(mesh.shape))
        steps = Steps(task.objective, config, mesh)
        return train(
            task, steps, folder, None if checkpoint else origin.params_for(task.objective.module)
        )


def _check_hosts_agree(config: ConfigDict, fingerprints: dict[str, str | None]) -> None:
    """Paths may differ between hosts. What lies there may not."""
    settings = {k: v for k, v in flatten(config).items() if KEYS[k].kind.description != "a path"}
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
    views = hosts.exchange({"the config": digest, **fingerprints})
    for host, view in enumerate(views):
        if different := [name for name in view if view[name] != views[0][name]]:
            raise InputError(f"Hosts 0 and {host} differ in {' and '.join(different)}.")
