"""A run's logged metrics, as curves and as the cost of reaching a step."""

import math

import jax
import numpy as np

from bert_jax.checkpoints import store
from bert_jax.experiments.report.results import Cost
from bert_jax.training.workdir import Workdir
from bert_jax.training.workdir.metrics import read_metrics

AXES = {"tokens": "tokens", "flops": "FLOPs", "seconds": "seconds of training"}


class History:
    def __init__(self, workdir: Workdir) -> None:
        self._workdir, self.rows = workdir, read_metrics(workdir.path)
        seconds = flops = 0.0
        for row in (row for row in self.rows if "flops" in row):  # Older runs logged no totals.
            if rate := row.get("flops_per_second"):  # It covers the steps since the row before.
                seconds, flops = seconds + (row["flops"] - flops) / rate, row["flops"]
            row["seconds"] = seconds

    def curve(self, name: str, x: str = "step") -> list[tuple[float, float]]:
        return [(row[x], row[name]) for row in self.rows if row.get(name) is not None and x in row]

    def cost(self, step: int) -> Cost:
        totals = (self._total(name, step) for name in AXES)
        return Cost(self._weights(), *totals)

    def _total(self, name: str, step: int) -> float | None:
        """Each phase ends with a row, so the totals grow evenly between two rows."""
        if not (points := self.curve(name)) or step > points[-1][0]:
            return None
        steps, totals = np.transpose([(0, 0), *points])
        return float(np.interp(step, steps, totals))

    def _weights(self) -> int | None:
        if not (step := self._workdir.latest_step()):
            return None
        shapes = store.read_shapes(self._workdir.checkpoint(step), ["params"])
        return sum(math.prod(array.shape) for array in jax.tree.leaves(shapes))
