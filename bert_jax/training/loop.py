"""The training loop, for any task."""

import contextlib
import logging
import os
import time
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from bert_jax.checkpoints import store
from bert_jax.curriculum import Phase, phases_of
from bert_jax.errors import InputError
from bert_jax.model.bert import Params
from bert_jax.storage import files
from bert_jax.tasks.task import Scores, Task
from bert_jax.training import hosts
from bert_jax.training.evaluation import evaluate
from bert_jax.training.feed import step_inputs
from bert_jax.training.metrics import MetricsWriter
from bert_jax.training.monitor import Monitor
from bert_jax.training.step import Steps, TrainState
from bert_jax.training.stopping import StopSignals
from bert_jax.training.workdir import Workdir

log = logging.getLogger(__name__)


def train(
    task: Task, steps: Steps, workdir: Workdir, initial_params: Params | None = None
) -> dict[str, Any]:
    """Starts or resumes the run in a locked workdir. Returns its last step and scores."""
    config, step = steps.config, workdir.latest_step()
    if step >= config.train.steps:
        log.info("The run in %s is finished, at step %d.", workdir.path, step)
        return {"step": step, **store.read_description(workdir.checkpoints / str(step))["scores"]}
    _use_compilation_cache(config, workdir)
    phases = [phase for phase in phases_of(config) if phase.stop > step]
    with contextlib.ExitStack() as stack:
        checkpoints = store.CheckpointWriter(workdir.checkpoints, config, task.tokenizer)
        stack.callback(checkpoints.close)
        metrics = None
        with hosts.together():
            state = _starting_state(steps, checkpoints, step, initial_params)
            if hosts.is_leader():
                metrics = stack.enter_context(contextlib.closing(MetricsWriter(workdir.path, step)))
        compiled = _compile(steps, phases)
        monitor = Monitor(phases, task.objective, step, metrics, config.train.profile_at)
        signals = stack.enter_context(StopSignals())
        stack.callback(checkpoints.wait)  # While signals are still held off.
        stack.enter_context(monitor.watching())

        for phase in phases:
            train_step, eval_step = compiled[phase]
            for given in stack.enter_context(step_inputs(task, config, steps.mesh, phase, step)):
                state, measures = train_step(state, given)
                monitor.add(measures)
                step += 1

                due = _due_after(step, phase, config, signals.reached(step))
                scores: Scores = {}
                if any(due):
                    monitor.settle(phase)
                    checkpoints.check()
                if due.evaluate:
                    scores = evaluate(task, steps.mesh, phase, eval_step, state.params)
                if due.log:
                    monitor.report(phase, scores)
                if due.save:
                    workdir.check_lock()
                    if metrics:
                        metrics.sync()
                    checkpoints.save(step, state._asdict(), scores)
                if due.stop:
                    raise signals.reason(step)
    return {"step": step, **scores}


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


def _compile(steps: Steps, phases: list[Phase]) -> dict[Phase, tuple[Any, Any]]:
    """Every phase now, so that nothing fails for the first time at step 900,000."""
    compiled = {}
    for phase in phases:
        started = time.monotonic()
        log.info("Compiling for length %d in %s.", phase.seq_length, steps.dtype)
        try:
            train_step = steps.lower_train(phase).compile()
            eval_step = steps.lower_eval(phase).compile() if steps.config.eval.batches else None
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise InputError(
                f"The step of length {phase.seq_length} does not fit in memory. Raise "
                "train.accumulation, set train.remat=True, or raise mesh.fsdp; `bert-jax compile` "
                f"tries them without a TPU.\n{str(error).splitlines()[0]}"
            ) from None
        compiled[phase] = train_step, eval_step
        log.info("That took %.0f s.", time.monotonic() - started)
    hosts.exchange(None)
    return compiled


def _use_compilation_cache(config: ConfigDict, workdir: Workdir) -> None:
    # Only host 0 writes to the cache, and a TPU's disks do not outlive it, so a bucket is better.
    home = workdir.path if files.is_remote(workdir.path) else files.cache_dir()
    folder = config.train.compilation_cache or os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if folder != "off":
        path = files.as_path(folder or home / "compiled")
        jax.config.update("jax_compilation_cache_dir", os.fspath(path))
