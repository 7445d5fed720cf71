"""DeBERTa-v3 (He et al., 2023): ELECTRA in which the discriminator cannot change the generator.

Each table of the discriminator is the generator's, without a gradient, plus a difference that
starts at 0. The optimizer trains the generator's table and the difference.

The model that is delivered must hold the sum. So the run stores the sum, and in the objective the
`offsets` that lead back to the generator's tables: minus the difference.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import optax
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

from bert_jax.config.kinds import POSITIVE
from bert_jax.config.registry import register
from bert_jax.config.schema import Scope, key
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Bert, declared
from bert_jax.model.weights import Params, Weight
from bert_jax.tasks.objectives.objective import OBJECTIVE_WEIGHTS
from bert_jax.tasks.objectives.replaced_tokens import Electra

_OFFSET = "offset_"


@register("deberta_v3")
class DebertaV3(Electra):
    generator_depth: float = key(
        0.5, POSITIVE, "The generator's layers as a fraction of the model's.", scope=Scope.STATE
    )

    @nn.nowrap
    def generator_arch(self) -> Architecture:
        arch = super().generator_arch()
        layers = max(1, round(self.generator_depth * arch.num_layers))
        groups = arch.layer_groups and min(arch.layer_groups, layers)
        return dataclasses.replace(arch, num_layers=layers, layer_groups=groups)

    @nn.nowrap
    def generator_embeddings(self, bert: Bert) -> Params:
        """The generator's tables, and a norm of its own."""
        shared, specs = bert.variables["params"]["embeddings"], self.model().param_specs()
        own: Params = {}
        for name, spec in specs["embeddings"].items():
            if isinstance(spec, Weight):
                zeros = declared(nn.initializers.zeros, spec.axes, depth=0)
                offset = self.param(_OFFSET + name, zeros, spec.shape)
                own[name] = jax.lax.stop_gradient(shared[name]) + offset
        for name, spec in specs["embeddings"].get("norm", {}).items():
            start = nn.initializers.ones if name == "scale" else nn.initializers.zeros
            own.setdefault("norm", {})[name] = self.param(f"norm_{name}", start, spec.shape)
        return own

    @nn.nowrap
    def wrap_optimizer(self, optimizer: optax.GradientTransformationExtraArgs) -> Any:
        """It shows the optimizer the differences and the generator's tables, so both decay."""

        def update(grads: Params, state: Any, params: Params, **others: Any) -> Any:
            shown = _with_tables(params, lambda table, offset: (-offset, table + offset))
            updates, state = optimizer.update(grads, state, shown, **others)
            return _with_tables(updates, lambda own, shared: (own + shared, -own)), state

        return optax.GradientTransformationExtraArgs(optimizer.init, update)


def _with_tables(tree: Params, change: Callable[[Array, Array], tuple[Array, Array]]) -> Params:
    """Applies `change` to each of the model's tables, together with its offset."""
    flat = flatten_dict(tree)
    offsets = [
        path for path in flat if path[0] == OBJECTIVE_WEIGHTS and path[1].startswith(_OFFSET)
    ]
    for offset in offsets:
        if (table := ("embeddings", offset[1].removeprefix(_OFFSET))) not in flat:
            raise InputError(f"objective.name=deberta_v3 must train {'/'.join(table)}.")
        flat[table], flat[offset] = change(flat[table], flat[offset])
    return unflatten_dict(flat)
