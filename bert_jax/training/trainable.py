"""Which of the weights are trained."""

import dataclasses
from typing import Self

from flax.traverse_util import flatten_dict, unflatten_dict

from bert_jax.config.curriculum import Phase
from bert_jax.config.kinds import PATTERNS
from bert_jax.config.registry import read
from bert_jax.config.schema import Config, Scope, key, settings
from bert_jax.errors import InputError
from bert_jax.model.weights import Params, matches
from bert_jax.tasks.objectives.objective import CONSTANTS, Objective
from bert_jax.training.optimizers import OptimizerSettings


@settings("train", Scope.STATE)
class Freezing:
    freeze: tuple[str, ...] | None = key(
        None, PATTERNS, "Weights that stay as they are, as `encoder/layer_[0-5]`."
    )


@dataclasses.dataclass(frozen=True)
class TrainableWeights:
    names: frozenset[str]  # such as encoder/layer_0/attention/key/bias
    size: int  # the number of their values
    total_size: int  # of all the weights

    @classmethod
    def of(cls, objective: Objective, config: Config, phase: Phase) -> Self:
        """The weights that neither the objective, `train.freeze` nor the optimizer leaves out."""
        specs = flatten_dict(objective.param_specs(phase), sep="/")
        specs = {name: spec for name, spec in specs.items() if not matches(name, [CONSTANTS])}
        patterns = read(Freezing, config).freeze or ()
        if unused := [p for p in patterns if not any(matches(name, [p]) for name in specs)]:
            known = list(specs)
            raise InputError(
                f"train.freeze: {unused[0]} matches no weight. They are named like {known[0]}, "
                f"{known[len(known) // 2]} and {known[-1]}."
            )
        optimizer, frozen = read(OptimizerSettings, config).name(), [*objective.frozen(), *patterns]
        names = frozenset(
            name
            for name, spec in specs.items()
            if not matches(name, frozen) and optimizer.trains(name, spec)
        )
        if not names:
            raise InputError("train.freeze leaves no weight to train.")
        size = sum(specs[name].size for name in names)
        return cls(names, size, sum(spec.size for spec in specs.values()))

    def select(self, tree: Params) -> Params:
        """The trained part of anything that is nested like the params."""
        flat = flatten_dict(tree, sep="/")
        return unflatten_dict({k: x for k, x in flat.items() if k in self.names}, sep="/")


def merged(params: Params, trained: Params) -> Params:
    """The params, with those in `trained` replaced."""
    return unflatten_dict(flatten_dict(params) | flatten_dict(trained))
