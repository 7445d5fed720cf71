"""Setting a fine-tuning run up. Every check comes before anything compiles."""

import functools
from typing import Any

import jax
from ml_collections import ConfigDict

from bert_jax.checkpoints import store
from bert_jax.config import checked
from bert_jax.curriculum import check_lengths, phases_of
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.model.architecture import FIXED_BY_WEIGHTS, OPPOSITE
from bert_jax.model.bert import Params
from bert_jax.storage import files
from bert_jax.tasks.catalog import find_task
from bert_jax.tasks.finetuning import Finetuning
from bert_jax.training import hosts, sharding
from bert_jax.training.frozen_features import with_features
from bert_jax.training.loop import train
from bert_jax.training.origin import Origin, find_origin
from bert_jax.training.start import started
from bert_jax.training.step import Steps
from bert_jax.training.workdir import Workdir


def finetune(
    config: ConfigDict, workdir: files.PathLike, accept_changes: bool = False
) -> dict[str, Any]:
    """Starts or resumes a run, and returns the step and the dev scores of its best checkpoint."""
    hosts.join()
    with hosts.together():
        config, folder = checked(config), Workdir(workdir)
        check_recipe(config)
        origin, twin = find_origin(config, folder), find_origin(config, folder, "readout.twin")
        if origin.tokenizer is None:
            raise InputError(
                "Set --config.init_from to the model to fine-tune: a workdir, a folder, or a name "
                "such as google-bert/bert-base-uncased."
            )
        config = origin.fill(config)
        check_lengths(config, config.model.max_positions)
        _check_twin(config, origin, twin)
        mesh = sharding.build_mesh(config, jax.devices())
        sharding.check_model_splits(mesh, Architecture.from_config(config.model))
        accumulation = phases_of(checked(config, {"train.steps": 1}))[0].accumulation
        task = Finetuning(config, origin.tokenizer, sharding.batch_shards(mesh) * accumulation)
    module, steps = task.objective.module, Steps(task.objective, task.config, mesh)
    origins = {"init_from": origin.fingerprint, "readout.twin": twin.fingerprint}
    with started(task, steps, folder, origins, accept_changes):
        params = origin.params_for(module, task.labels) or {}
        if twin.source is not None:
            params["twin"] = {part: twin.source.params[part] for part in ("embeddings", "encoder")}
        if config.readout.frozen and folder.latest_step() < task.config.train.steps:
            checkpoint = folder.latest_checkpoint()
            frozen: Params = store.read_model(checkpoint).params if checkpoint else params
            task.attach_features(functools.partial(with_features, module, frozen, mesh))
        return train(task, steps, folder, params)


def check_recipe(config: ConfigDict) -> None:
    """What can be checked without the model or the data."""
    if config.task is None:
        raise InputError("The config names no task. Start from one, as in --config=finetune:mrpc.")
    find_task(config.task)
    if len(config.curriculum.seq_lengths) > 1:
        raise InputError("Fine-tuning has one phase, so curriculum.seq_lengths takes one length.")
    if config.curriculum.batch_sizes is not None:
        raise InputError("Fine-tuning takes train.batch_size, not curriculum.batch_sizes.")
    phases_of(checked(config, {"train.steps": 1}))


def _check_twin(config: ConfigDict, origin: Origin, twin: Origin) -> None:
    if twin.source is None:
        return
    wanted = {name: config.model[name] for name in FIXED_BY_WEIGHTS}
    wanted["direction"] = OPPOSITE.get(wanted["direction"], "opposite to a one-way init_from")
    for name, value in wanted.items():
        if (found := twin.source.config.model[name]) != value:
            raise InputError(f"readout.twin: its model.{name} is {found}, and must be {value}.")
    if twin.tokenizer != origin.tokenizer:
        raise InputError("readout.twin has another vocabulary or casing than init_from.")
