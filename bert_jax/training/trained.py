"""Which of the weights are trained."""

import logging
from collections.abc import Sequence

from flax.traverse_util import flatten_dict, unflatten_dict

from bert_jax.errors import InputError
from bert_jax.model.weights import Params, Weights, matches
from bert_jax.tasks.objectives.teacher import TEACHER
from bert_jax.training.optimizers import Optimizer

log = logging.getLogger(__name__)


class Trained:
    def __init__(
        self, weights: Weights, frozen: Sequence[str], stated: Sequence[str], optimizer: Optimizer
    ) -> None:
        """`frozen` are the objective's patterns, and `stated` those of `train.freeze`."""
        flat = {
            k: w for k, w in flatten_dict(weights, sep="/").items() if not matches(k, [TEACHER])
        }
        if unused := [p for p in stated if not any(matches(name, [p]) for name in flat)]:
            names = list(flat)
            raise InputError(
                f"train.freeze: {unused[0]} matches no weight. They are named like {names[0]}, "
                f"{names[len(names) // 2]} and {names[-1]}."
            )
        self._names = {
            name
            for name, weight in flat.items()
            if not matches(name, [*frozen, *stated]) and optimizer.trains(name, weight)
        }
        if not self._names:
            raise InputError("train.freeze leaves no weight to train.")
        if len(self._names) < len(flat):
            sizes = [sum(flat[name].size for name in own) for own in (self._names, flat)]
            log.info(f"{sizes[0]:,} of the {sizes[1]:,} weights can change.")

    def of(self, tree: Params) -> Params:
        """The trained part of anything that is nested like the params."""
        flat = flatten_dict(tree, sep="/")
        return unflatten_dict({k: x for k, x in flat.items() if k in self._names}, sep="/")


def merged(params: Params, trained: Params) -> Params:
    return unflatten_dict(flatten_dict(params) | flatten_dict(trained))
