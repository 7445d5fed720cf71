"""The training loop, for any task."""

import collections
import contextlib
import logging
import os
import time
from typing import Any

import jax
from ml_collections import ConfigDict

from bert_jax.checkpoints import store
from bert_jax.curriculum import Phase, phases_of
from bert_jax.errors import InputError
from bert_jax.model.bert import Params
from bert_jax.storage import files
from bert_jax.tasks.task import Scores, Task
from bert_jax.training import hosts
from bert_jax.training.feed import HostRows, step_inputs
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
    _use_compilation_cache(config)
    phases = [phase for phase in phases_of(config) if phase.stop > step]
    with contextlib.ExitStack() as stack:
        checkpoints = store.CheckpointWriter(workdir.checkpoints, config, task.tokenizer)
        stack.callback(checkpoints.close)
        metrics = None
        with hosts.together():
            state = (
                _restore(checkpoints, step, steps) if step else steps.initial_state(initial_params)
            )
            if hosts.is_leader():
                metrics = stack.enter_context(contextlib.closing(MetricsWriter(workdir.path, step)))
        compiled = _compile(steps, phases)
        monitor = Monitor(
            phases, task.objective.flops_per_step, step, metrics, config.train.profile_at
        )
        signals = stack.enter_context(StopSignals())
        stack.enter_context(monitor.watching())

        for phase in phases:
            train_step, eval_step = compiled[phase]
            for given in stack.enter_context(step_inputs(task, config, steps.mesh, phase, step)):
                state, measures = train_step(state, given)
                monitor.add(measures)
                step += 1

                is_last = step == config.train.steps
                stops = signals.reached(step) and not is_last
                evaluates = step == phase.stop or _due(step, config.eval.every)
                logs = evaluates or _due(step, config.train.log_every)
                saves = (
                    stops
                    or is_last
                    or _due(step, config.train.checkpoint_every, config.train.keep_every)
                )
                if logs or saves:
                    monitor.settle(phase)
                    checkpoints.check()
                scores = _evaluate(task, steps, phase, eval_step, state.params) if evaluates else {}
                if logs:
                    monitor.report(phase, scores)
                if saves:
                    workdir.check_lock()
                    if metrics:
                        metrics.sync()
                    checkpoints.save(step, state._asdict(), scores)
                if stops:
                    raise signals.reason(step)
    return {"step": step, **scores}


def _due(step: int, *periods: int) -> bool:
    return any(period and step % period == 0 for period in periods)


def _restore(checkpoints: store.CheckpointWriter, step: int, steps: Steps) -> TrainState:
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


def _evaluate(task: Task, steps: Steps, phase: Phase, eval_step: Any, params: Params) -> Scores:
    host = HostRows(steps.mesh, phase.batch_size)
    results = [eval_step(params, host.to_devices(b)) for b in task.eval_batches(phase, host.rows)]
    totals: dict[tuple[str, str], float] = collections.defaultdict(float)
    sizes: dict[str, float] = collections.defaultdict(float)
    for sums, counts in jax.device_get(results):
        for term, count in counts.items():
            sizes[term] += float(count)
            for measure, value in sums[term].items():
                totals[term, measure] += float(value)
    means = {
        f"{t}_{measure}": total / sizes[t] for (t, measure), total in totals.items() if sizes[t]
    }
    return task.scores(phase, means)


def _use_compilation_cache(config: ConfigDict) -> None:
    folder = config.train.compilation_cache or jax.config.jax_compilation_cache_dir
    if folder != "off":
        folder = files.as_path(folder or files.cache_dir() / "compiled")
        jax.config.update("jax_compilation_cache_dir", os.fspath(folder))
