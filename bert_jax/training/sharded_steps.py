"""Laying a run's state out on a mesh, and lowering its steps for that layout."""

import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int
from ml_collections import ConfigDict

from bert_jax.config.curriculum import Phase, phases_of
from bert_jax.config.kinds import COUNT, SWITCH, Kind, one_of
from bert_jax.config.registry import read
from bert_jax.config.schema import Scope, key, settings
from bert_jax.errors import InputError
from bert_jax.model.stack import REMAT_POLICIES
from bert_jax.model.weights import Params
from bert_jax.parallel import sharding
from bert_jax.parallel.mesh import platform_of
from bert_jax.tasks.objectives.chunked_loss import can_chunk
from bert_jax.tasks.objectives.objective import Objective, Scalar
from bert_jax.training.optimizers import OptimizerSettings
from bert_jax.training.parametrization.base import ParametrizationChoice
from bert_jax.training.step import Step, StepInput, TrainState, key_for
from bert_jax.training.trainable import Freezing, TrainableWeights

log = logging.getLogger(__name__)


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
    pallas_block: int = key(
        512,
        Kind("a multiple of 128", int, lambda size: size > 0 and size % 128 == 0),
        "The most queries, and the most keys, in a block of that kernel.",
        scope=Scope.RESUMABLE,
    )
    loss_chunks: int = key(
        1,
        COUNT,
        "Parts in which the MLM logits are computed, to save memory.",
        scope=Scope.RESUMABLE,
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
        pays = platform_of(mesh) != "cpu" and not freezing.freeze
        return pays if self.scan is None else self.scan

    def dtype_on(self, mesh: Mesh) -> np.dtype:
        """The mesh decides, so compiling for a TPU on a CPU gives the TPU's step."""
        on_cpu = platform_of(mesh) == "cpu"
        return jnp.dtype(self.dtype or ("float32" if on_cpu else "bfloat16"))


class Steps:
    """An objective on a mesh: its state's layout, and the programs that make and change it."""

    def __init__(self, objective: Objective, config: ConfigDict, mesh: Mesh) -> None:
        self.config, self.settings = config, read(StepSettings, config)
        if self.settings.remat_policy != "full" and not any(p.remat for p in phases_of(config)):
            raise InputError("train.remat_policy has no effect without train.remat=True.")
        if self.settings.loss_chunks > 1 and not can_chunk(objective):
            raise InputError(
                f"train.loss_chunks is for the plain MLM loss, not {type(objective).__name__}."
            )
        if self.settings.pallas_attention and objective.needs_plain_attention():
            raise InputError(
                "train.pallas_attention has no effect with relative positions, or with an "
                "objective that has attention masks of its own."
            )
        self.mesh, self.dtype = mesh, self.settings.dtype_on(mesh)
        self.scans = self.settings.scans_on(mesh, read(Freezing, config))
        self.objective, self._first_phase = objective.clone(dtype=self.dtype), phases_of(config)[0]
        weights = objective.param_specs(self._first_phase)
        self.optimizer = read(OptimizerSettings, config)
        trained = TrainableWeights.of(objective, config, self._first_phase)
        if trained.size < trained.total_size:
            log.info(f"{trained.size:,} of the {trained.total_size:,} weights can change.")
        self._trained = trained
        self.parametrization = read(ParametrizationChoice, config).parametrization
        self._training = self.parametrization().training(
            self.objective, self._first_phase, self.optimizer, trained.select(weights)
        )
        layouts = sharding.weight_shardings(weights, mesh)
        params = jax.tree.map(lambda w, s: _placed(w.shape, jnp.float32, s), weights, layouts)
        state = jax.eval_shape(self._state_with, params)
        if any(
            "learning_rate" in jax.tree_util.keystr(p)
            for p, _ in jax.tree.leaves_with_path(state.optimizer)
        ):
            raise InputError(
                f"{self.optimizer.name.name} keeps its learning rate in its state, where the "
                "schedule cannot reach it. Pass the rate to optax without inject_hyperparams."
            )
        self.shardings: TrainState = sharding.shardings_like(state, params, mesh)
        self.state_shapes: TrainState = jax.tree.map(
            lambda x, layout: _placed(x.shape, x.dtype, layout), state, self.shardings
        )

    def initial_state(self, seed: int, inherited: Params | None = None) -> TrainState:
        """A new state, made already sharded. The parts in `inherited` take those weights."""

        def make(seed: Int[Array, ""], inherited: Params) -> TrainState:
            params = self._training.initial_params(key_for("weights", seed))
            return self._state_with(params | inherited)

        program = jax.jit(make, out_shardings=self.shardings, donate_argnums=1)
        return program(np.int32(seed), self.place(inherited or {}))

    def resumed_state(self, restored: TrainState, given: Params) -> TrainState:
        """Adds those parts of the `given` weights that no checkpoint holds."""
        unsaved = {part: x for part, x in given.items() if part not in restored.params}
        return restored._replace(params=restored.params | self.place(unsaved))

    def place(self, parts: Params) -> Params:
        """Moves some of the top-level parts of the weights from host memory onto the mesh."""
        return sharding.place(parts, {part: self.shardings.params[part] for part in parts})

    def trace_train(self, phase: Phase, rows: int | None = None) -> jax.stages.Traced:
        """(state, StepInput) -> (state, metrics). The old state is donated."""
        whole = sharding.replicated(self.mesh)
        scalars = [_placed((), dtype, whole) for dtype in (jnp.int32, jnp.int32, jnp.float32)]

        train_step = self.step(self.objective, phase).train
        step = jax.jit(train_step, out_shardings=(self.shardings, whole), donate_argnums=0)
        with sharding.activation_rules(self.mesh):
            batch = self._batch_shapes(self.objective, phase, rows or phase.batch_size)
            return step.trace(self.state_shapes, StepInput(batch, *scalars))

    def lower_train(self, phase: Phase, rows: int | None = None) -> jax.stages.Lowered:
        with sharding.activation_rules(self.mesh):
            return self.trace_train(phase, rows).lower(lowering_platforms=_lowered_for(self.mesh))

    def lower_eval(self, objective: Objective, phase: Phase) -> jax.stages.Lowered:
        """(state, batch, step) -> (sums, counts)"""
        whole, step = sharding.replicated(self.mesh), self.step(objective, phase, is_training=False)
        batch = self._batch_shapes(objective, phase, phase.batch_size)
        with sharding.activation_rules(self.mesh):
            program = jax.jit(step.evaluate, out_shardings=whole)
            return program.lower(self.state_shapes, batch, _placed((), jnp.int32, whole))

    def step(self, objective: Objective, phase: Phase, is_training: bool = True) -> Step:
        options: dict[str, Any] = {"scan": self.scans, "loss_chunks": self.settings.loss_chunks}
        if is_training:
            options |= {"remat": phase.remat, "remat_policy": self.settings.remat_policy}
            options |= {"pallas": self.settings.pallas_block * self.settings.pallas_attention}
        objective = objective.in_phase(phase).clone(dtype=self.dtype)
        objective, parts = objective.with_accumulation(phase.accumulation)

        def optimizer(learning_rate: Scalar) -> Any:
            return objective.wrap_optimizer(self._training.optimizer(learning_rate))

        return Step(objective, optimizer, self._trained, self.shardings.params, parts, options)

    def _state_with(self, params: Params) -> TrainState:
        optimizer = self._training.optimizer(jnp.float32(0)).init(self._trained.select(params))
        return TrainState(params, optimizer, self.objective.initial_state(params))

    def _batch_shapes(self, objective: Objective, phase: Phase, rows: int) -> dict[str, Any]:
        layout = sharding.batch_sharding(self.mesh)
        shapes = objective.in_phase(phase).batch_shapes(phase, rows)
        return {name: _placed(x.shape, x.dtype, layout) for name, x in shapes.items()}


def _placed(shape: tuple[int, ...], dtype: Any, layout: jax.sharding.Sharding) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=layout)


def _lowered_for(mesh: Mesh) -> tuple[str, ...] | None:
    """A mesh without devices must be told its platform."""
    return None if isinstance(mesh, Mesh) else (platform_of(mesh),)
