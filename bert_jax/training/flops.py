"""The FLOPs of a training step, counted in its traced computation.

Matmuls and convolutions count, forward and backward. The optimizer's update does not, nor does
what remat repeats or what nothing reads.
"""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from bert_jax.config.curriculum import Phase
from bert_jax.config.schema import Config
from bert_jax.data.batches import DeviceBatch
from bert_jax.model.dropout import RowKeys
from bert_jax.model.weights import Params
from bert_jax.tasks.objectives.objective import Objective, Scalar
from bert_jax.training.trainable import TrainableWeights, merged

log = logging.getLogger(__name__)

_RECOMPUTED = "rematted_computation"  # JAX's name for the scope of what remat repeats


def flops_per_step(objective: Objective, config: Config, phase: Phase) -> float:
    """The FLOPs of one step of a phase, which are the same for any mesh, accumulation or remat.

    In fine-tuning, where batches vary, they are those of an average step's real tokens.
    """
    objective = objective.in_phase(phase)
    trained = TrainableWeights.of(objective, config, phase)
    shape = dataclasses.replace(phase, index=0, start=0, stop=0, schedule=None)  # type: ignore[arg-type]
    return _flops_per_token(objective, trained, shape) * objective.tokens_per_step(phase)


def count_flops(function: Callable[..., Any], *args: Any) -> int:
    """The FLOPs that a function's results need. The arguments may be mere shapes."""
    jaxpr = jax.make_jaxpr(function)(*args).jaxpr
    return _flops_of_jaxpr(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


@functools.lru_cache(maxsize=8)  # A sweep's plan asks about its baseline once for each variant.
def _flops_per_token(objective: Objective, trained: TrainableWeights, phase: Phase) -> float:
    """Traces the gradient of a whole batch, without a mesh. A scan would hide the unused layers."""

    def loss(variable: Params, params: Params, batch: DeviceBatch, keys: RowKeys) -> Scalar:
        sums = objective.sums(merged(params, variable), batch, keys)
        return objective.loss(sums, objective.all_counts(batch))[0]

    rows, specs = phase.batch_size, objective.param_specs(phase)
    params = jax.tree.map(lambda spec: jax.ShapeDtypeStruct(spec.shape, jnp.float32), specs)
    batch, keys = objective.batch_shapes(phase, rows), jax.ShapeDtypeStruct((rows, 2), jnp.uint32)
    flops = count_flops(jax.value_and_grad(loss), trained.select(params), params, batch, keys)
    return flops / batch["mask"].size


def _flops_of_jaxpr(jaxpr: Jaxpr) -> int:
    first_runs = (eqn for eqn in jaxpr.eqns if _RECOMPUTED not in str(eqn.source_info.name_stack))
    return sum(map(_flops_of_equation, first_runs))


def _flops_of_equation(eqn: JaxprEqn) -> int:
    inner = [_flops_of_jaxpr(jaxpr) for jaxpr in jaxprs_in_params(eqn.params)]
    match eqn.primitive.name:
        case "dot_general":
            return _flops_of_matmul(eqn, eqn.params["dimension_numbers"])
        case "ragged_dot_general":
            axes = eqn.params["ragged_dot_dimension_numbers"]
            return _flops_of_matmul(eqn, axes.dot_dimension_numbers, *axes.rhs_group_dimensions)
        case "conv_general_dilated":
            kernel, output = eqn.invars[1].aval, eqn.outvars[0].aval
            output_features = kernel.shape[eqn.params["dimension_numbers"].rhs_spec[0]]  # type: ignore[attr-defined]
            return 2 * output.size * kernel.size // output_features  # type: ignore[attr-defined]
        case "scan":
            return eqn.params["length"] * sum(inner)
        case "pallas_call":
            return math.prod(eqn.params["grid_mapping"].grid) * sum(inner)
        case "cond":
            return max(inner)
        case "while" if any(inner):
            log.warning("A while loop has no fixed length, so the FLOPs count one turn of it.")
    return sum(inner)


def _flops_of_matmul(eqn: JaxprEqn, dimension_numbers: Any, *group_axes: int) -> int:
    """Each number on the left is multiplied and added once for each column on the right."""
    left, right = (operand.aval.shape for operand in eqn.invars[:2])  # type: ignore[attr-defined]
    (_, summed_axes), (_, batch_axes) = dimension_numbers
    others = {*summed_axes, *batch_axes, *group_axes}
    return 2 * math.prod(left) * math.prod(n for axis, n in enumerate(right) if axis not in others)
