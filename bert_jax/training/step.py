"""The training and evaluation steps, as pure functions compiled for a mesh."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from bert_jax.curriculum import Phase
from bert_jax.model.bert import Params
from bert_jax.model.dropout import RowKeys, row_keys
from bert_jax.tasks.task import DeviceBatch, Objective, Scalar, Sums
from bert_jax.training import sharding
from bert_jax.training.optimizer import Moments, apply_gradients, initial_moments

Measures = dict[str, Scalar]


class TrainState(NamedTuple):
    params: Params
    optimizer: Moments


class StepInput(NamedTuple):
    """The scalars are data, not constants, so one compiled step serves every seed and schedule."""

    batch: DeviceBatch
    seed: Int[Array, ""]
    step: Int[Array, ""]
    learning_rate: Float[Array, ""]


class Steps:
    """An objective on a mesh: its state's layout, and the programs that make and change it."""

    def __init__(self, objective: Objective, config: ConfigDict, mesh: Mesh) -> None:
        self.objective, self.config, self.mesh = objective, config, mesh
        # The mesh decides, so compiling for a TPU on a CPU gives the TPU's step.
        on_cpu = mesh.devices.flat[0].platform == "cpu"
        self.dtype = jnp.dtype(config.train.dtype or ("float32" if on_cpu else "bfloat16"))
        params = objective.module.param_shapes()
        shapes = TrainState(params, jax.eval_shape(initial_moments, self._trained(params)))
        weights = sharding.weight_shardings(params, mesh)
        moments = dict.fromkeys(shapes.optimizer, self._trained(weights))
        self.shardings = TrainState(weights, moments)
        self.state_shapes: TrainState = jax.tree.map(_placed, shapes, self.shardings)

    def initial_state(self, given: Params | None = None) -> TrainState:
        """Made already sharded. Parts of the model that are in `given` take those weights."""

        def make(seed: Int[Array, ""], given: Params) -> TrainState:
            params = self.objective.module.initial_params(_key(seed, "weights")) | given
            return TrainState(params, initial_moments(self._trained(params)))

        placed = sharding.place_weights(given or {}, self.mesh)
        return jax.jit(make, out_shardings=self.shardings)(np.int32(self.config.seed), placed)

    def trace_train(self, phase: Phase, rows: int | None = None) -> jax.stages.Traced:
        """(state, StepInput) -> (state, measures). The old state is donated."""
        whole = sharding.replicated(self.mesh)
        dtypes = (jnp.int32, jnp.int32, jnp.float32)
        scalars: list[Any] = [jax.ShapeDtypeStruct((), dtype, sharding=whole) for dtype in dtypes]

        def train_step(state: TrainState, given: StepInput) -> tuple[TrainState, Measures]:
            return self._train(phase, state, given)

        step = jax.jit(train_step, out_shardings=(self.shardings, whole), donate_argnums=0)
        with sharding.activation_rules(self.mesh):
            batch = self._batch_shapes(phase, rows or phase.batch_size)
            return step.trace(self.state_shapes, StepInput(batch, *scalars))

    def lower_train(self, phase: Phase, rows: int | None = None) -> jax.stages.Lowered:
        with sharding.activation_rules(self.mesh):
            return self.trace_train(phase, rows).lower()

    def lower_eval(self, phase: Phase) -> jax.stages.Lowered:
        """(params, batch) -> (sums, counts), without dropout."""
        module = self.objective.module.clone(dtype=self.dtype)

        def eval_step(params: Params, batch: DeviceBatch) -> tuple[Sums, dict[str, Scalar]]:
            sums = functools.partial(self.objective.sums, module, params, keys=None)
            totals = _sum_over_micro_batches(sums, phase.accumulation, batch)
            return totals, self.objective.counts(batch)

        step = jax.jit(eval_step, out_shardings=sharding.replicated(self.mesh))
        with sharding.activation_rules(self.mesh):
            return step.lower(self.state_shapes.params, self._batch_shapes(phase, phase.batch_size))

    def gradients(
        self, phase: Phase, params: Params, batch: DeviceBatch, keys: RowKeys | None
    ) -> tuple[Params, Measures]:
        """The gradient of the whole batch's loss, and each term of that loss."""
        module = self.objective.module.clone(dtype=self.dtype, remat=phase.remat)
        counts = self.objective.counts(batch)

        def loss(
            trained: Params, batch: DeviceBatch, keys: RowKeys | None
        ) -> tuple[Scalar, Measures]:
            sums = self.objective.sums(module, params | trained, batch, keys)
            terms = {f"{t}_loss": sums[t]["loss"] / jnp.maximum(counts[t], 1) for t in counts}
            return sum(terms.values(), jnp.float32(0)), terms

        def share(batch: DeviceBatch, keys: RowKeys | None) -> tuple[Params, Measures]:
            return jax.grad(loss, has_aux=True)(self._trained(params), batch, keys)

        return _sum_over_micro_batches(share, phase.accumulation, batch, keys)

    def _train(
        self, phase: Phase, state: TrainState, given: StepInput
    ) -> tuple[TrainState, Measures]:
        key = jax.random.fold_in(_key(given.seed, "dropout"), given.step)
        keys = row_keys(key, jnp.arange(len(given.batch["mask"])))
        grads, terms = self.gradients(phase, state.params, given.batch, keys)
        grads = jax.lax.with_sharding_constraint(grads, self._trained(self.shardings.params))
        trained, moments = apply_gradients(
            self.config.optimizer,
            self._trained(state.params),
            state.optimizer,
            grads,
            given.step,
            given.learning_rate,
        )
        return TrainState(state.params | trained, moments), {
            "loss": sum(terms.values(), jnp.float32(0)),
            **terms,
            "grad_norm": optax.tree.norm(grads),
            "tokens": (given.batch["mask"] > 0).sum(),
        }

    def _trained(self, params: Params) -> Params:
        return {part: params[part] for part in params if part not in self.objective.frozen}

    def _batch_shapes(self, phase: Phase, rows: int) -> dict[str, Any]:
        layout = sharding.batch_sharding(self.mesh)
        return {
            name: jax.ShapeDtypeStruct((rows, *row.shape[1:]), row.dtype, sharding=layout)
            for name, row in self.objective.example_row(phase).items()
        }


def _sum_over_micro_batches(function: Any, count: int, *batches: Any) -> Any:
    if count == 1:
        return function(*batches)
    # Micro-batch i has every count-th row from the i-th, so no row leaves its device.
    dealt = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batches)
    function = jax.jit(function)  # Traced once for both the shapes and the loop.
    shapes = function.eval_shape(*jax.tree.map(lambda x: x[0], dealt))
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    total, _ = jax.lax.scan(
        lambda done, x: (optax.tree.add(done, function(*x)), None), zeros, dealt
    )
    return total


def _key(seed: Int[Array, ""], purpose: str) -> Array:
    return jax.random.fold_in(jax.random.key(seed), ("weights", "dropout").index(purpose))


def _placed(shape: Any, layout: jax.sharding.Sharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape.shape, shape.dtype, sharding=layout)
