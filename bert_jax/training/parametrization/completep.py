"""CompleteP (Dey et al., 2025): rates that were tuned on a small base model suit a larger one.

The paper multiplies residual branches and logits by constants in the forward pass. Here each such
multiplier is folded into the weights that precede it, and the optimizer makes up for that. Training
is the same, and the model is a plain BERT at every step: it runs, opens and exports like any other.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import optax
from flax.traverse_util import flatten_dict, path_aware_map
from ml_collections import ConfigDict

from bert_jax.config.checks import named_models
from bert_jax.config.curriculum import Phase
from bert_jax.config.kinds import COUNT, DEPTH
from bert_jax.config.registry import read, register
from bert_jax.config.schema import key
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.model.head import HEADS
from bert_jax.model.weights import Params, ParamSpecs, Path, Weight
from bert_jax.tasks.objectives.objective import Objective
from bert_jax.training.muon import Muon
from bert_jax.training.optimizers import Optimizer, OptimizerSettings, Rate
from bert_jax.training.parametrization.base import Parametrization, Training

_OPTIMIZERS = ("adamw", "google_adam", "stable_adamw", "muon")


@dataclasses.dataclass(frozen=True)
class Factors:
    """What the rule does to one weight, in the paper's form. At the base's size, all are 1."""

    multiplier: float  # in the forward pass
    init: float
    rate: float  # The weight decay is divided by it, so the decay of a step stays the base's.
    epsilon: float  # of Adam. It is also the size of the gradient, relative to the base's.


@register("completep")
class CompleteP(Parametrization):
    base_hidden_size: int = key(None, COUNT, "H of the model on which the rates were tuned.")
    base_num_layers: int = key(None, DEPTH, "L of that model.")

    def check(self, config: ConfigDict) -> None:
        for name, value in vars(self).items():
            if value is None:
                raise InputError(
                    f"model.parametrization=completep needs model.completep.{name}, from the "
                    "model on which the rates are tuned."
                )
        if (name := read(OptimizerSettings, config).name.name) not in _OPTIMIZERS:
            raise InputError(
                f"model.parametrization=completep has no rule for optimizer.name={name}. "
                f"It has one for {', '.join(_OPTIMIZERS)}."
            )
        if named_models(config) and None in (config.model.hidden_size, config.model.num_heads):
            return  # The shape is checked once the source model has given it.
        arch = Architecture.from_config(config.model)
        if config.task is None and not arch.mlm_transform:
            objective = config.objective
            is_mlm_alone = objective.name == "mlm" and not (objective.nsp or objective.sop)
            if not (arch.pre_norm and is_mlm_alone):
                raise InputError(
                    "model.parametrization=completep scales the logits through the last norm. It "
                    "needs model.mlm_transform=True, or else model.pre_norm and MLM alone."
                )
        if self.base_hidden_size % arch.head_size:
            raise InputError(
                f"model.completep.base_hidden_size is {self.base_hidden_size}, which is no whole "
                f"number of this model's heads of {arch.head_size}. Heads must keep the base's "
                "size, so scale model.num_heads with the width."
            )

    def training(
        self, objective: Objective, phase: Phase, optimizer: OptimizerSettings, trained: ParamSpecs
    ) -> Training:
        factors: Any = self.factors(objective, phase, optimizer.name())
        unclipped = dataclasses.replace(optimizer, clip_norm=0.0)
        standard = super().training(objective, phase, unclipped, trained)

        def scaled(tree: Params, factor: Callable[[Factors], float]) -> Params:
            return dict(path_aware_map(lambda path, x: x * factor(factors[path]), tree))

        def transformation(learning_rate: Rate) -> optax.GradientTransformationExtraArgs:
            inner, clip = standard.optimizer(learning_rate), optimizer.clipping()

            def update(grads: Any, state: Any, params: Any = None, **others: Any) -> Any:
                grads, _ = clip.update(scaled(grads, lambda f: f.multiplier), optax.EmptyState())
                # Dividing a gradient by a factor is the same as multiplying epsilon by it.
                grads = scaled(grads, lambda f: 1 / f.epsilon)
                to_decay = scaled(params, lambda f: 1 / (f.multiplier * f.rate))
                updates, state = inner.update(grads, state, to_decay, **others)
                return scaled(updates, lambda f: f.multiplier * f.rate), state

            return optax.GradientTransformationExtraArgs(inner.init, update)

        return Training(
            lambda key: scaled(standard.initial_params(key), lambda f: f.multiplier * f.init),
            transformation,
        )

    def factors(
        self, objective: Objective, phase: Phase, optimizer: Optimizer
    ) -> dict[Path, Factors]:
        """The rule for each weight. A wider copy of the model shows which of its axes grow."""
        arch = objective.arch
        width = arch.hidden_size / self.base_hidden_size
        depth = arch.num_layers / self.base_num_layers
        weights: Any = flatten_dict(objective.param_specs(phase))
        wider: Any = flatten_dict(objective.clone(arch=_widened(arch)).param_specs(phase))
        # An MLM head without a norm of its own reads the encoder's.
        is_direct = "mlm" in objective.model().heads and not arch.mlm_transform
        last_norm = ("encoder", "final_norm") if is_direct else None

        def rule(path: Path, weight: Weight) -> Factors:
            inputs_grow, outputs_grow = _growth(weight, wider[path])
            multiplier = init = rate = 1.0
            epsilon = 1 / width if inputs_grow or outputs_grow else 1.0
            if inputs_grow and outputs_grow:
                is_muon = isinstance(optimizer, Muon) and optimizer.orthogonalizes(path, weight)
                # The spectral norm of Adam's update grows as the width, and Muon's as its root.
                init, rate = width**-0.5, width**-0.5 if is_muon else 1 / width
            elif _scales_logits(path, inputs_grow, outputs_grow, arch) or path[:2] == last_norm:
                multiplier = 1 / width
            if _is_post_norm(path, arch):
                rate /= depth  # It is on the main path, where no multiplier shrinks its changes.
            elif weight.depth:
                epsilon /= depth
                multiplier /= depth if _ends_branch(path, weights) else 1
            return Factors(multiplier, init, rate, epsilon)

        return {path: rule(path, weight) for path, weight in weights.items()}


def _widened(arch: Architecture) -> Architecture:
    """The factor is unusual, since an objective may have other weights at its teacher's width."""
    return dataclasses.replace(arch, **{name: 11 * size for name, size in arch.widths.items()})


def _growth(weight: Weight, wider: Weight) -> tuple[bool, bool]:
    """Whether the numbers of a weight's inputs and of its outputs grow with the model's width."""
    # A matrix that declares no inputs, such as a table or an LSTM's kernel, has its outputs last.
    axes = weight.input_axes or (len(weight.shape) - 1 if weight.decay else 0)
    inputs, outputs = (
        math.prod(wider.shape[part]) > math.prod(weight.shape[part])
        for part in (slice(axes), slice(axes, None))
    )
    return inputs, outputs


def _scales_logits(path: Path, inputs_grow: bool, outputs_grow: bool, arch: Architecture) -> bool:
    """Whether a weight takes the logits' multiplier: a head's norm, or else its last kernel.

    The token table cannot take it, because the embeddings read that too.
    """
    if path[-3:-1] in (("mlm", "norm"), ("pooler", "norm")):
        return outputs_grow
    reads_pooler = path[0] in HEADS and HEADS[path[0]].needs_pooler(arch)
    return inputs_grow and not (reads_pooler and arch.pooler == "normed")


def _is_post_norm(path: Path, arch: Architecture) -> bool:
    return not arch.pre_norm and path[-2:-1] in (("attention_norm",), ("feed_forward_norm",))


def _ends_branch(path: Path, weights: dict[Path, Weight]) -> bool:
    """Whether a layer's weight is a kernel that writes to the hidden state, or the bias of one."""
    kernel = weights.get((*path[:-1], "kernel")) if path[-1] == "bias" else weights[path]
    if kernel is None or kernel.axes[-1:] != ("hidden",):
        return False
    return bool(kernel.input_axes) or len(kernel.shape) > 2
