"""The training loop, for any task."""

import contextlib
import logging
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from bert_jax.checkpoints import store
from bert_jax.curriculum import Phase, phases_of
from bert_jax.model.bert import Params
from bert_jax.tasks.task import Scores, Task
from bert_jax.training import hosts
from bert_jax.training.evaluation import MeshEvaluator
from bert_jax.training.feed import step_inputs
from bert_jax.training.metrics import MetricsWriter
from bert_jax.training.monitor import Monitor
from bert_jax.training.programs import Programs, use_compilation_cache
from bert_jax.training.step import Steps, TrainState
from bert_jax.training.stopping import StopSignals
from bert_jax.training.workdir import Workdir

log = logging.getLogger(__name__)


def train(
    task: Task, steps: Steps, workdir: Workdir, initial_params: Params | None = None
) -> dict[str, Any]:
    """Starts or resumes the run in a locked workdir. Returns its model's step and scores."""
    config, step = steps.config, workdir.latest_step()
    if step >= config.train.steps:
        log.info("The run in %s is finished, at step %d.", workdir.path, step)
        return workdir.outcome()
    use_compilation_cache(config.train.compilation_cache, workdir.path)
    phases = [phase for phase in phases_of(config) if phase.stop > step]
    with contextlib.ExitStack() as stack:
        checkpoints = store.CheckpointWriter(
            workdir.checkpoints, config, task.tokenizer, task.labels, task.best_by
        )
        stack.callback(checkpoints.close)
        metrics = None
        with hosts.together():
            state = _starting_state(steps, checkpoints, step, initial_params)
            if hosts.is_leader():
                metrics = stack.enter_context(contextlib.closing(MetricsWriter(workdir.path, step)))
        programs = Programs(steps)
        programs.compile_ahead(task, phases)
        monitor = Monitor(phases, task, step, metrics, config.train.profile_at)
        signals = stack.enter_context(StopSignals())
        stack.callback(checkpoints.wait)  # While signals are still held off.
        stack.enter_context(monitor.watching())

        for phase in phases:
            for given in stack.enter_context(step_inputs(task, config, steps.mesh, phase, step)):
                state, measures = programs.train(phase, len(given.batch["mask"]))(state, given)
                monitor.add(measures)
                step += 1

                due = _due_after(step, phase, config, signals.reached())
                scores: Scores = {}
                if any(due):
                    monitor.settle(phase)
                    checkpoints.check()
                if due.evaluate:
                    scores = task.evaluate(phase, MeshEvaluator(programs, state.params))
                if due.log:
                    monitor.report(phase, scores)
                if due.save or checkpoints.is_best(scores):
                    workdir.check_lock()
                    if metrics:
                        metrics.sync()
                    checkpoints.save(step, state._asdict(), scores)
                if due.stop:
                    raise signals.reason(step)
    return workdir.outcome()


class _Due(NamedTuple):
    evaluate: bool
    log: bool
    save: bool
    stop: bool


def _due_after(step: int, phase: Phase, config: ConfigDict, signalled: bool) -> _Due:
    def every(*periods: int) -> bool:
        return any(period and step % period == 0 for period in periods)

    train, is_last = config.train, step == config.train.steps
    evaluates = step == phase.stop or every(config.eval.every)
    return _Due(
        evaluate=evaluates,
        log=evaluates or every(train.log_every),
        save=signalled or is_last or every(train.checkpoint_every, train.keep_every),
        stop=signalled and not is_last,
    )


def _starting_state(
    steps: Steps, checkpoints: store.CheckpointWriter, step: int, initial_params: Params | None
) -> TrainState:
    if step == 0:
        return steps.initial_state(initial_params)
    log.info("Resuming from step %d.", step)
    return TrainState(**checkpoints.restore(step, steps.state_shapes._asdict()))
