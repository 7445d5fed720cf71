"""The training loop, for any task."""

import contextlib
import logging

from bert_jax.checkpoints.writer import CheckpointWriter
from bert_jax.config.curriculum import Phase, phases_of
from bert_jax.config.kinds import COUNT, PATH
from bert_jax.config.registry import read
from bert_jax.config.schema import Scope, key, settings
from bert_jax.model.weights import Params
from bert_jax.parallel import chips, hosts
from bert_jax.tasks.scores import Scores, plain_scores
from bert_jax.tasks.task import Task
from bert_jax.training.compilation_cache import compilation_cache_for
from bert_jax.training.evaluation import MeshEvaluator
from bert_jax.training.metrics import MetricsWriter
from bert_jax.training.monitor import Monitor
from bert_jax.training.programs import Programs
from bert_jax.training.step import Steps, TrainState
from bert_jax.training.step_inputs import step_inputs
from bert_jax.training.stopping import StopSignals
from bert_jax.training.workdir import Workdir

log = logging.getLogger(__name__)


@settings("train", Scope.RESUMABLE)
class LoopSettings:
    log_every: int = key(100, COUNT, "Steps between rows of metrics.")
    profile_at: int | None = key(None, COUNT, "Trace five steps, starting with this one.")
    compilation_cache: str | None = key(
        None,
        PATH,
        "Folder for compiled steps, or `off`. None: in a `gs://` workdir, else in the local cache.",
    )
    every: int | None = key(
        5_000,
        COUNT,
        "Steps between evaluations. None: a task's epoch.",
        optional=True,
        section="eval",
    )
    threads: int = key(4, COUNT, "Threads on each host that build batches ahead.", section="data")


def train(task: Task, steps: Steps, workdir: Workdir, inherited: Params) -> None:
    """Takes an unfinished run in a locked workdir to its end. It empties `inherited`."""
    options, step = read(LoopSettings, task.config), workdir.latest_step()
    phases = [phase for phase in phases_of(task.config) if phase.stop > step]
    with contextlib.ExitStack() as stack:
        stack.enter_context(compilation_cache_for(options.compilation_cache, workdir.path))
        checkpoints = CheckpointWriter(
            workdir.checkpoints, task.config, task.tokenizer, task.labels, task.best_by
        )
        stack.callback(checkpoints.close)
        writer = None
        with hosts.together():
            if step:
                log.info("Resuming from step %d.", step)
                params, optimizer = checkpoints.restore(step, *steps.state_shapes)
                unsaved = {part: x for part, x in inherited.items() if part not in params}
                state = TrainState(params | steps.place(unsaved), optimizer)
            else:
                state = steps.initial_state(task.config.seed, inherited)
            inherited.clear()
            if hosts.is_leader():
                writer = stack.enter_context(contextlib.closing(MetricsWriter(workdir.path, step)))
        programs = Programs(steps)
        programs.compile_ahead(task, phases)
        peak = chips.peak_flops(list(steps.mesh.devices.flat))
        monitor = Monitor(
            phases_of(task.config), task, step, writer, options.profile_at, peak, checkpoints
        )
        signals = stack.enter_context(StopSignals())
        stack.callback(checkpoints.wait)  # While signals are still held off.
        stack.enter_context(monitor.watching())

        def evaluate(phase: Phase) -> Scores:
            return plain_scores(task.evaluate(phase, MeshEvaluator(programs, state.params)))

        if step == 0 and task.scores_its_start:
            monitor.report_start(evaluate(phases[0]))
        for phase in phases:
            feed = stack.enter_context(step_inputs(task, steps.mesh, phase, step, options.threads))
            for inputs in feed:
                state, metrics = programs.train(phase, len(inputs.batch["mask"]))(state, inputs)
                monitor.add(metrics)
                step += 1

                is_last, signalled = step == phases[-1].stop, signals.reached()
                evaluates = step == phase.stop or _is_multiple(step, options.every)
                logs = evaluates or _is_multiple(step, options.log_every)
                saves = signalled or is_last or checkpoints.is_due(step)
                if logs or saves:
                    monitor.settle(phase)
                    checkpoints.check()
                scores = evaluate(phase) if evaluates else {}
                if logs:
                    monitor.report(phase, scores)
                gives_up = checkpoints.best.has_lost_patience(step, scores, task.config)
                if is_best := checkpoints.best.is_matched_by(scores):
                    workdir.write_analysis(step, task.analysis)
                if saves or is_best or gives_up:
                    workdir.check_lock()
                    if writer:
                        writer.sync()
                    checkpoints.save(step, state.params, state.optimizer, scores)
                if gives_up and not is_last:
                    log.info(f"Stopping: no gain since step {checkpoints.best.gained_at:,}.")
                    return
                if signalled and not is_last:
                    raise signals.reason(step)


def _is_multiple(step: int, period: int | None) -> bool:
    return period is not None and step % period == 0
