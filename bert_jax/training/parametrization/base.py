"""The standard parametrization, which is the base class of the others."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import optax
from jaxtyping import PRNGKeyArray
from ml_collections import ConfigDict

from bert_jax.config.curriculum import Phase
from bert_jax.config.kinds import PART
from bert_jax.config.registry import Part, Slot, register
from bert_jax.config.schema import Scope, key, settings
from bert_jax.model.weights import Params, ParamSpecs
from bert_jax.tasks.objectives.objective import Objective
from bert_jax.training.optimizers import OptimizerSettings, Rate


@settings("model", Scope.STATE)
class ParametrizationChoice:
    parametrization: Part = key(
        "standard", PART, "`completep` makes [rates transfer](modern.md#rates-that-transfer)."
    )


class Training(NamedTuple):
    """How a run's weights start, and how they change."""

    initial_params: Callable[[PRNGKeyArray], Params]
    optimizer: Callable[[Rate], optax.GradientTransformationExtraArgs]


@register("standard")
class Parametrization:
    """The initializers and the optimizer as they are configured, at any size."""

    slot: ClassVar = Slot("model.parametrization", "model", Scope.STATE)

    def check(self, config: ConfigDict) -> None:
        """Raises InputError for a config that it cannot serve. `model` keys may still be None."""

    def training(
        self, objective: Objective, phase: Phase, optimizer: OptimizerSettings, trained: ParamSpecs
    ) -> Training:
        return Training(
            lambda key: objective.initial_params(key, phase),
            lambda rate: optimizer.build(rate, trained, objective.arch.num_layers),
        )
