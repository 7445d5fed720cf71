"""Each step's inputs, built and transferred ahead by threads."""

import contextlib
import functools
from collections.abc import Iterator

import grain
import numpy as np
from jax.sharding import Mesh

from bert_jax.config.curriculum import Phase
from bert_jax.config.kinds import COUNT
from bert_jax.config.registry import read
from bert_jax.config.schema import Scope, key, settings
from bert_jax.parallel.feed import replicated_scalar, to_devices
from bert_jax.tasks.stage import Stage
from bert_jax.training.step import StepInput


@settings("data", Scope.RESUMABLE)
class FeedSettings:
    threads: int = key(4, COUNT, "Threads on each host that build batches ahead.")


@contextlib.contextmanager
def step_inputs(
    stage: Stage, mesh: Mesh, phase: Phase, first_step: int
) -> Iterator[Iterator[StepInput]]:
    """Yields an iterator over the phase's inputs, from `first_step` on."""
    scalar, seed = functools.partial(replicated_scalar, mesh=mesh), np.int32(stage.config.seed)

    def build(step: int) -> StepInput:
        return StepInput(
            to_devices(stage.train_batch(phase, step), mesh),
            seed=scalar(seed),
            step=scalar(np.int32(step)),
            learning_rate=scalar(np.float32(phase.schedule.learning_rate(step))),
        )

    threads = read(FeedSettings, stage.config).threads
    ahead = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    steps = grain.MapDataset.range(first_step, phase.stop)
    with contextlib.closing(iter(steps.map(build).to_iter_dataset(ahead))) as inputs:
        yield inputs
