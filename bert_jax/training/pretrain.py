"""Setting a pre-training run up. Every check comes before anything compiles."""

from typing import Any

import jax
from ml_collections import ConfigDict

from bert_jax.config import checked
from bert_jax.curriculum import phases_of
from bert_jax.data.corpus import Corpus
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.storage import files
from bert_jax.tasks.pretraining import Pretraining
from bert_jax.training import hosts, sharding
from bert_jax.training.loop import train
from bert_jax.training.origin import find_origin
from bert_jax.training.start import started
from bert_jax.training.step import Steps
from bert_jax.training.workdir import Workdir


def pretrain(
    config: ConfigDict, workdir: files.PathLike, accept_changes: bool = False
) -> dict[str, Any]:
    """Starts or resumes a run, and returns its last step and held-out scores."""
    hosts.join()
    with hosts.together():
        config, folder = checked(config), Workdir(workdir)
        if config.task is not None:
            raise InputError(f"task is {config.task}, so this config is for `bert-jax finetune`.")
        phases = phases_of(config)
        if config.data.path is None:
            raise InputError("Set --config.data.path to a corpus made by `bert-jax prepare`.")
        corpus, origin = Corpus.open(config.data.path), find_origin(config, folder)
        if origin.tokenizer not in (None, corpus.tokenizer):
            raise InputError(
                f"data.path: {config.data.path} was prepared with another vocabulary or casing "
                f"than init_from has: {corpus.tokenizer} against {origin.tokenizer}. "
                f"Prepare it with --tokenizer={config.init_from}"
            )
        config = origin.fill(config, corpus.tokenizer.vocab_size)
        arch, mesh = (
            Architecture.from_config(config.model),
            sharding.build_mesh(config, jax.devices()),
        )
        sharding.check_model_splits(mesh, arch)
        sharding.check_batches_split(config, mesh, phases)
        task = Pretraining(config, arch, corpus)
    steps = Steps(task.objective, config, mesh)
    with started(task, steps, folder, {"init_from": origin.fingerprint}, accept_changes):
        return train(task, steps, folder, origin.params_for(task.objective.module))
