"""Scoring the weights on a task's evaluation batches."""

import collections
from typing import Any

import jax
from jax.sharding import Mesh

from bert_jax.curriculum import Phase
from bert_jax.model.bert import Params
from bert_jax.tasks.task import Scores, Task
from bert_jax.training.feed import HostRows


def evaluate(task: Task, mesh: Mesh, phase: Phase, eval_step: Any, params: Params) -> Scores:
    """Sums are divided only at the end, so the scores do not depend on the batch or the mesh."""
    host = HostRows(mesh, phase.batch_size)
    results = [eval_step(params, host.to_devices(b)) for b in task.eval_batches(phase, host.rows)]
    totals: dict[tuple[str, str], float] = collections.defaultdict(float)
    sizes: dict[str, float] = collections.defaultdict(float)
    for sums, counts in jax.device_get(results):
        for term, count in counts.items():
            sizes[term] += float(count)
            for measure, value in sums[term].items():
                totals[term, measure] += float(value)
    means = {
        f"{term}_{measure}": total / sizes[term]
        for (term, measure), total in totals.items()
        if sizes[term]
    }
    return task.scores(phase, means)
