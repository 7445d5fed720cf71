"""One run, from its config to its result. Every check comes before anything compiles."""

import logging
from collections.abc import Sequence
from typing import Any

import jax

from bert_jax.checkpoints import store
from bert_jax.config.checks import checked
from bert_jax.config.registry import read
from bert_jax.config.schema import Config
from bert_jax.errors import Diverged
from bert_jax.parallel import hosts
from bert_jax.storage import files
from bert_jax.tasks.stage import Stage
from bert_jax.training import loop, preflight
from bert_jax.training.callbacks import Callback, Run, callback_name, callbacks_of
from bert_jax.training.callbacks.health import recovery_hint
from bert_jax.training.callbacks.standard import with_standard_callbacks
from bert_jax.training.compilation_cache import compilation_cache_for
from bert_jax.training.frozen_features import attach_frozen_features
from bert_jax.training.programs import Programs
from bert_jax.training.setup import set_up
from bert_jax.training.sharded_steps import Steps
from bert_jax.training.sources import SourceModels
from bert_jax.training.workdir import Workdir
from bert_jax.training.workdir.folder import provenance_of
from bert_jax.training.workdir.retention import Retention
from bert_jax.training.workdir.saver import Saver
from bert_jax.training.workdir.start import Start, StartFlags

log = logging.getLogger(__name__)


def run_training(
    config: Config, workdir: files.PathLike, callbacks: Sequence[Any] = (), **flags: Any
) -> dict[str, Any]:
    """Starts or resumes a run, and returns the step and the scores of its model.

    `flags` are the fields of `StartFlags`.
    """
    hosts.join()
    with hosts.together():
        config, folder = checked(config), Workdir(workdir)
        callbacks = callbacks_of(config, callbacks)
        names = [callback_name(callback) for callback in callbacks]
        stage, sources, mesh, start = set_up(
            config, folder, StartFlags(**flags), jax.devices(), names
        )
        assert mesh is not None and start is not None
        if not start.is_finished:
            trained_on = provenance_of(start.checkpoint).fingerprints if start.checkpoint else {}
            stage.load_data(sources.start_fingerprint, start.description, trained_on)
            callbacks = with_standard_callbacks(stage, callbacks)
        steps = Steps(stage.objective, stage.config, mesh)
    preflight.check_hosts_agree(start)
    preflight.check_devices(mesh)
    with folder.locked():
        preflight.check_workdir(folder.path)
        with hosts.together():
            if not start.is_finished:
                preflight.check_room(start, steps.state_shapes, read(Retention, config))
            if hosts.is_leader():
                start.begin(sources.run_ids, sources.commits)
        if start.is_finished:
            log.info("The run in %s is finished, at step %d.", folder.path, start.step)
        else:
            with compilation_cache_for(stage.config, folder.path):
                _train(stage, steps, sources, start, callbacks)
        if folder.has_blown_up():
            hint = recovery_hint(folder, folder.description(folder.latest_step())["health"])
            raise Diverged(f"The run ended at a loss worse than an untrained model's. {hint}")
        return folder.outcome()


def _train(
    stage: Stage, steps: Steps, sources: SourceModels, start: Start, callbacks: Sequence[Callback]
) -> None:
    mesh, checkpoint = steps.mesh, start.checkpoint and start.workdir.checkpoint(start.step)
    log.info("Mesh of %s devices: %s.", mesh.devices.flat[0].device_kind, dict(mesh.shape))
    length = store.trained_length(start.description) if checkpoint else sources.trained_length
    given = sources.take_params(stage)
    attach_frozen_features(stage, mesh, given, checkpoint)
    with Saver(start, stage, length) as saver:
        with hosts.together():
            if checkpoint:
                log.info("Resuming from step %d.", start.step)
                state = steps.resumed_state(saver.restore(steps.state_shapes), given)
            else:
                state = steps.initial_state(stage.config.seed, given)
        with hosts.together():
            if hosts.is_leader():
                start.drop_later_metrics()
        programs = Programs(steps)
        run = Run(stage, start, programs, saver, state, callbacks)
        # The host's copy is no longer needed, and the first step donates the other.
        del given, state
        programs.compile_ahead(stage, run.remaining_phases)
        loop.train(run)
