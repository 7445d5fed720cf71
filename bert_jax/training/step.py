"""The training and evaluation steps, as pure functions compiled for a mesh."""

import functools
import logging
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from bert_jax.config.curriculum import Phase, phases_of
from bert_jax.config.kinds import SWITCH, one_of
from bert_jax.config.registry import read
from bert_jax.config.schema import Scope, key, settings
from bert_jax.data.batches import DeviceBatch
from bert_jax.errors import InputError
from bert_jax.model.dropout import RowKeys, row_keys
from bert_jax.model.stack import REMAT_POLICIES
from bert_jax.model.weights import Params
from bert_jax.parallel import sharding
from bert_jax.tasks.objectives.objective import Objective, Scalar, Sums
from bert_jax.training.optimizers import OptimizerSettings
from bert_jax.training.trained import Freezing, TrainedWeights, merged

log = logging.getLogger(__name__)

Metrics = dict[str, Scalar]


@settings("train")
class StepSettings:
    dtype: str | None = key(
        None,
        one_of("float32", "bfloat16"),
        "Type of the matmuls. None: bfloat16 on accelerators, float32 on CPUs.",
    )
    pallas_attention: bool = key(
        False, SWITCH, "Train with a fused attention kernel for TPUs.", scope=Scope.RESUMABLE
    )
    scan: bool | None = key(
        None,
        SWITCH,
        "Compile [one layer and loop over it](modern.md#scan-and-remat). None: on accelerators.",
        scope=Scope.RESUMABLE,
    )
    remat_policy: str = key(
        "full",
        one_of(*REMAT_POLICIES),
        "What `train.remat` keeps besides each layer's input. `full`: nothing.",
        scope=Scope.RESUMABLE,
    )

    def scans_on(self, mesh: Mesh, freezing: Freezing) -> bool:
        """A scan slows a CPU's step down, and it would compute the gradients of frozen layers."""
        pays = mesh.devices.flat[0].platform != "cpu" and not freezing.freeze
        return pays if self.scan is None else self.scan

    def dtype_on(self, mesh: Mesh) -> np.dtype:
        """The mesh decides, so compiling for a TPU on a CPU gives the TPU's step."""
        on_cpu = mesh.devices.flat[0].platform == "cpu"
        return jnp.dtype(self.dtype or ("float32" if on_cpu else "bfloat16"))


class TrainState(NamedTuple):
    params: Params
    optimizer: optax.OptState


class StepInput(NamedTuple):
    """The scalars are data, not constants, so one compiled step serves every seed and schedule."""

    batch: DeviceBatch
    seed: Int[Array, ""]
    step: Int[Array, ""]
    learning_rate: Float[Array, ""]


class Steps:
    """An objective on a mesh: its state's layout, and the programs that make and change it."""

    def __init__(self, objective: Objective, config: ConfigDict, mesh: Mesh) -> None:
        self.settings = read(StepSettings, config)
        if self.settings.remat_policy != "full" and not any(p.remat for p in phases_of(config)):
            raise InputError("train.remat_policy has no effect without train.remat=True.")
        self.mesh, self.dtype = mesh, self.settings.dtype_on(mesh)
        self._scan = self.settings.scans_on(mesh, read(Freezing, config))
        self.objective, self._first_phase = objective.clone(dtype=self.dtype), phases_of(config)[0]
        weights = objective.param_specs(self._first_phase)
        self.optimizer = read(OptimizerSettings, config)
        trained = TrainedWeights.of(objective, config, self._first_phase)
        if trained.size < trained.total_size:
            log.info(f"{trained.size:,} of the {trained.total_size:,} weights can change.")
        self._trained, self._weights = trained.select, trained.select(weights)
        layouts = sharding.weight_shardings(weights, mesh)
        params = jax.tree.map(lambda w, s: _placed(w.shape, jnp.float32, s), weights, layouts)
        state = jax.eval_shape(self._initial_optimizer_state, params)
        if any(
            "learning_rate" in jax.tree_util.keystr(p) for p, _ in jax.tree.leaves_with_path(state)
        ):
            raise InputError(
                f"{self.optimizer.name.name} keeps its learning rate in its state, where the "
                "schedule cannot reach it. Pass the rate to optax without inject_hyperparams."
            )
        self.shardings = TrainState(layouts, sharding.shardings_like(state, params, mesh))
        self.state_shapes: TrainState = jax.tree.map(
            lambda x, s: _placed(x.shape, x.dtype, s), TrainState(params, state), self.shardings
        )

    def initial_state(self, seed: int, inherited: Params | None = None) -> TrainState:
        """Made already sharded. Parts of the model that are in `inherited` take those weights."""

        def make(seed: Int[Array, ""], inherited: Params) -> TrainState:
            params = self.objective.initial_params(_key(seed, "weights"), self._first_phase)
            params |= inherited
            return TrainState(params, self._initial_optimizer_state(params))

        program = jax.jit(make, out_shardings=self.shardings, donate_argnums=1)
        return program(np.int32(seed), self.place(inherited or {}))

    def resumed_state(self, restored: TrainState, given: Params) -> TrainState:
        """Adds those parts of the `given` weights that no checkpoint holds."""
        unsaved = {part: x for part, x in given.items() if part not in restored.params}
        return restored._replace(params=restored.params | self.place(unsaved))

    def place(self, parts: Params) -> Params:
        """Some of the top-level parts of the weights, from host memory onto the mesh."""
        return sharding.place(parts, {part: self.shardings.params[part] for part in parts})

    def trace_train(self, phase: Phase, rows: int | None = None) -> jax.stages.Traced:
        """(state, StepInput) -> (state, metrics). The old state is donated."""
        whole = sharding.replicated(self.mesh)
        scalars = [_placed((), dtype, whole) for dtype in (jnp.int32, jnp.int32, jnp.float32)]

        def train_step(state: TrainState, inputs: StepInput) -> tuple[TrainState, Metrics]:
            return self._train(phase, state, inputs)

        step = jax.jit(train_step, out_shardings=(self.shardings, whole), donate_argnums=0)
        with sharding.activation_rules(self.mesh):
            batch = self._batch_shapes(self.objective, phase, rows or phase.batch_size)
            return step.trace(self.state_shapes, StepInput(batch, *scalars))

    def lower_train(self, phase: Phase, rows: int | None = None) -> jax.stages.Lowered:
        with sharding.activation_rules(self.mesh):
            return self.trace_train(phase, rows).lower()

    def lower_eval(self, objective: Objective, phase: Phase) -> jax.stages.Lowered:
        """(params, batch) -> (sums, counts), without dropout."""
        objective = objective.in_phase(phase).clone(dtype=self.dtype)

        def eval_step(params: Params, batch: DeviceBatch) -> tuple[Sums, dict[str, Scalar]]:
            sums = functools.partial(objective.sums, params, dropout_keys=None, scan=self._scan)
            totals = _sum_over_micro_batches(sums, phase.accumulation, batch)
            return totals, {t: n for t, n in objective.all_counts(batch).items() if t in totals}

        step = jax.jit(eval_step, out_shardings=sharding.replicated(self.mesh))
        with sharding.activation_rules(self.mesh):
            return step.lower(
                self.state_shapes.params, self._batch_shapes(objective, phase, phase.batch_size)
            )

    def gradients(
        self, phase: Phase, params: Params, batch: DeviceBatch, keys: RowKeys | None
    ) -> tuple[Params, Metrics]:
        """The gradient of the whole batch's loss, and that loss with each of its terms."""
        objective = self.objective.in_phase(phase)
        counts = objective.all_counts(batch)
        options = {
            "remat": phase.remat,
            "remat_policy": self.settings.remat_policy,
            "scan": self._scan,
            "pallas": self.settings.pallas_attention,
        }

        def loss(
            trained: Params, batch: DeviceBatch, keys: RowKeys | None
        ) -> tuple[Scalar, Metrics]:
            sums = objective.sums(merged(params, trained), batch, keys, **options)
            total, means = objective.loss(sums, counts)
            return total, {"loss": total, **means}

        def micro_batch(batch: DeviceBatch, keys: RowKeys | None) -> tuple[Params, Metrics]:
            return jax.grad(loss, has_aux=True)(self._trained(params), batch, keys)

        return _sum_over_micro_batches(micro_batch, phase.accumulation, batch, keys)

    def _train(
        self, phase: Phase, state: TrainState, inputs: StepInput
    ) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(_key(inputs.seed, "dropout"), inputs.step)
        keys = row_keys(key, jnp.arange(len(inputs.batch["mask"])))
        grads, metrics = self.gradients(phase, state.params, inputs.batch, keys)
        grads = jax.lax.with_sharding_constraint(grads, self._trained(self.shardings.params))
        loss, trained = metrics["loss"], self._trained(state.params)
        optimizer = self._transformation(inputs.learning_rate)
        updates, optimizer_state = optimizer.update(grads, state.optimizer, trained, value=loss)
        params = merged(state.params, optax.apply_updates(trained, updates))
        return TrainState(params, optimizer_state), {
            **metrics,
            "grad_norm": optax.tree.norm(grads),
            "tokens": (inputs.batch["mask"] > 0).sum(),
            "empty_rows": (inputs.batch["mask"][:, 0] == 0).mean(),
        }

    def _initial_optimizer_state(self, params: Params) -> optax.OptState:
        return self._transformation(jnp.float32(0)).init(self._trained(params))

    def _transformation(self, learning_rate: Scalar) -> optax.GradientTransformationExtraArgs:
        return self.optimizer.build(learning_rate, self._weights, self.objective.arch.num_layers)

    def _batch_shapes(self, objective: Objective, phase: Phase, rows: int) -> dict[str, Any]:
        layout = sharding.batch_sharding(self.mesh)
        shapes = objective.in_phase(phase).batch_shapes(phase, rows)
        return {name: _placed(x.shape, x.dtype, layout) for name, x in shapes.items()}


def _sum_over_micro_batches(function: Any, count: int, *batches: Any) -> Any:
    if count == 1:
        return function(*batches)
    # Micro-batch i has every count-th row from the i-th, so no row leaves its device.
    split = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batches)
    function = jax.jit(function)  # Traced once for both the shapes and the loop.
    shapes = function.eval_shape(*jax.tree.map(lambda x: x[0], split))
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    total, _ = jax.lax.scan(
        lambda done, x: (optax.tree.add(done, function(*x)), None), zeros, split
    )
    return total


def _key(seed: Int[Array, ""], purpose: str) -> Array:
    return jax.random.fold_in(jax.random.key(seed), ("weights", "dropout").index(purpose))


def _placed(shape: tuple[int, ...], dtype: Any, layout: jax.sharding.Sharding) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=layout)
