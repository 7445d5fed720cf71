"""What a task may ask of the weights while they train."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jaxtyping import Float

from bert_jax.config.curriculum import Phase
from bert_jax.data.batches import GlobalBatch
from bert_jax.data.inputs import Input
from bert_jax.evaluation.forward import head_logits
from bert_jax.model.weights import Params
from bert_jax.parallel.feed import to_devices
from bert_jax.tasks.objectives.objective import Objective
from bert_jax.training.programs import Programs


@dataclasses.dataclass(frozen=True)
class MeshEvaluator:
    programs: Programs
    params: Params

    def means(
        self, objective: Objective, phase: Phase, batches: Iterable[GlobalBatch]
    ) -> dict[str, float]:
        """Sums are divided only at the end, so the means do not depend on the batch or the mesh."""
        mesh = self.programs.steps.mesh
        results = [
            self.programs.evaluate(objective, phase)(self.params, to_devices(b, mesh))
            for b in batches
        ]
        totals: dict[tuple[str, str], float] = collections.defaultdict(float)
        sizes: dict[str, float] = collections.defaultdict(float)
        for sums, counts in jax.device_get(results):
            for term, count in counts.items():
                sizes[term] += float(count)
                for metric, value in sums[term].items():
                    totals[term, metric] += float(value)
        return {
            f"{term}_{metric}": total / sizes[term]
            for (term, metric), total in totals.items()
            if sizes[term]
        }

    def logits(self, inputs: Sequence[Input], head: str) -> list[Float[np.ndarray, "..."]]:
        """In float32, as `evaluate` and `predict` will compute them."""
        steps = self.programs.steps
        return head_logits(steps.objective.model(), self.params, inputs, head, steps.mesh)
