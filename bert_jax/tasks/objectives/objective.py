"""What a training step asks of an objective."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from flax.core import DenyList
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bert_jax.config.curriculum import Phase
from bert_jax.data.batches import Batch, DeviceBatch
from bert_jax.errors import InputError
from bert_jax.model import Bert, BertModule, BertOutput
from bert_jax.model.base import matmul_precision
from bert_jax.model.dropout import RowKeys
from bert_jax.model.layer_losses import layer_sums
from bert_jax.model.weights import Params, ParamSpecs, describe

Scalar = Float[Array, ""]
Sums = dict[str, dict[str, Scalar]]  # by term of the loss, then by metric
# Turns an objective into one that also uses a model that the run was given.
Adapter = Callable[[Any], Any]

# Beside the delivered model's parts, a run's params may have these two.
OBJECTIVE_WEIGHTS = "objective"  # those of the objective's submodules
CONSTANTS = (
    "constants"  # weights that the run is given at every start, and neither trains nor saves
)
LAYER_TERM = "layer"  # of the loss, for what layers add with `add_loss` and `add_metric`
_MODEL_INPUTS = (
    "token_ids",
    "segment_ids",
    "mask",
    "position_ids",
    "cls_positions",
    "features",
    "unpooled",
)


class Objective(BertModule):
    """The loss of a run. It needs no data to be compiled.

    It trains one `Bert`, which is the model that the run delivers. It is also a Flax module, so any
    other models or heads are its submodules. Their weights are kept only for resuming.

    The loss is a weighted sum of terms, each a sum over the batch divided by a count. Keeping sums
    and counts apart lets a batch be split over micro-batches and hosts with the same gradient.
    """

    def __call__(self, bert: Bert, batch: DeviceBatch, dropout_keys: RowKeys | None) -> Sums:
        """Each term's summed "loss" and other metrics. `bert` is bound to its weights."""
        raise NotImplementedError

    @nn.nowrap
    def model(self) -> Bert:
        """The model to deliver."""
        raise NotImplementedError

    @nn.nowrap
    def loss_weights(self) -> dict[str, float]:
        """Every term, with its factor in the loss."""
        raise NotImplementedError

    @nn.nowrap
    def initial_state(self, params: Params) -> dict[str, Any]:
        """Arrays that get no gradient, such as a moving average of the weights."""
        return {}

    @nn.nowrap
    def updated_state(
        self, state: dict[str, Any], params: Params, step: Int[Array, ""]
    ) -> dict[str, Any]:
        """The state after a step, from the weights that the optimizer has just updated."""
        return state

    @property
    def state(self) -> dict[str, Any]:
        """In `__call__`: the state as the last step left it."""
        return self.variables["run"]["state"]

    @property
    def step(self) -> Int[Array, ""]:
        """In `__call__`: the number of finished steps."""
        return self.variables["run"]["step"]

    @nn.nowrap
    def constant_specs(self) -> ParamSpecs:
        """The weights that the objective is given. `__call__` finds them in `self.variables`."""
        return {}

    @nn.nowrap
    def in_phase(self, phase: Phase) -> Self:
        """A copy with the values that a phase sets for itself. Its weights are the same."""
        return self

    @nn.nowrap
    def needs_plain_attention(self) -> bool:
        """Whether attention has a bias or a mask that the faster kernels cannot take."""
        return self.arch.has_relative_positions

    @nn.nowrap
    def with_accumulation(self, count: int) -> tuple[Self, int]:
        """The objective to step with, and the number of micro-batches that the step splits for it.

        An objective whose loss needs the whole batch splits the batch itself, and returns 1.
        """
        return self, count

    @nn.nowrap
    def wrap_optimizer(self, optimizer: optax.GradientTransformationExtraArgs) -> Any:
        """The optimizer, or one around it with the same state, for weights that move together."""
        return optimizer

    @nn.nowrap
    def frozen(self) -> tuple[str, ...]:
        """The weights that are not trained, as in `train.freeze`."""
        return ()

    @nn.nowrap
    def counts(self, batch: DeviceBatch) -> dict[str, Scalar]:
        """What each term's sums are divided by: by default, the sum of its `TERM_weights`."""
        if missing := [term for term in self.loss_weights() if f"{term}_weights" not in batch]:
            raise InputError(
                f"{type(self).__name__} has the term {missing[0]!r}, so it must put "
                f"{missing[0]}_weights in the batch, or override `counts`."
            )
        return {t: batch[f"{t}_weights"].sum(dtype=jnp.float32) for t in self.loss_weights()}

    @nn.nowrap
    def uniform_loss(self) -> float | None:
        """The loss of a uniform guess, if it is known. A run far above it has blown up."""
        return None

    @nn.nowrap
    def example_row(self, phase: Phase) -> Batch:
        """A batch of one row, for its shapes and types."""
        raise NotImplementedError

    @nn.nowrap
    def batch_shapes(self, phase: Phase, rows: int) -> dict[str, jax.ShapeDtypeStruct]:
        """The shapes and types of a batch of `rows`, as the devices get it."""
        return {
            name: jax.ShapeDtypeStruct((rows, *x.shape[1:]), jax.dtypes.canonicalize_dtype(x.dtype))
            for name, x in self.example_row(phase).items()
        }

    @nn.nowrap
    def tokens_per_step(self, phase: Phase) -> float:
        """The positions that a step computes on, padding among them."""
        return phase.batch_size * phase.seq_length

    @nn.nowrap
    def encode(
        self, bert: Bert, batch: DeviceBatch, dropout_keys: RowKeys | None, **others: Any
    ) -> BertOutput:
        """Calls a model on a batch, packed or not. `others` add or replace arguments."""
        inputs = {name: batch[name] for name in _MODEL_INPUTS if name in batch}
        return bert(**inputs | others, dropout_keys=dropout_keys)

    @nn.nowrap
    def encode_with(
        self, params: Params, batch: DeviceBatch, model: Bert | None = None, **others: Any
    ) -> BertOutput:
        """`encode` with other weights, without dropout or a gradient. The model is the run's."""
        model = (model or self.model()).clone(dtype=self.dtype)
        return self.encode(
            model.bind({"params": jax.lax.stop_gradient(params)}), batch, None, **others
        )

    @nn.nowrap
    def sums(
        self,
        params: Params,
        batch: DeviceBatch,
        dropout_keys: RowKeys | None,
        state: dict[str, Any] | None = None,
        step: Int[Array, ""] | int = 0,
        **options: Any,
    ) -> Sums:
        """`__call__` as a pure function of all the weights, with the layers' term if there is one.

        `options` are fields of `Bert`.
        """
        sums, added = self.run(params, batch, dropout_keys, state, step, **options)
        computed = sorted(term for term in sums if "loss" in sums[term])
        if computed != (terms := sorted(self.loss_weights())) or len(sums) > len(terms):
            raise InputError(
                f"{type(self).__name__} has loss_weights for {terms}, and must return a loss for "
                f"exactly those terms. It returns {sorted(sums)}, with a loss for {computed}."
            )
        if LAYER_TERM in sums:
            raise InputError(f"The term {LAYER_TERM!r} is for the layers' losses. Rename yours.")
        return sums | {LAYER_TERM: added} if added else sums

    @nn.nowrap
    def run(
        self,
        params: Params,
        batch: DeviceBatch,
        dropout_keys: RowKeys | None,
        state: dict[str, Any] | None,
        step: Int[Array, ""] | int,
        **options: Any,
    ) -> tuple[Sums, dict[str, Scalar]]:
        """The result of `__call__`, and the sums that the model's layers add."""
        variables = {
            "params": params.get(OBJECTIVE_WEIGHTS, {}),
            **self._inputs(params, state, step),
        }
        others = DenyList(tuple(variables))  # All that a module sows is then seen.
        model = self.model().clone(dtype=self.dtype, **options)
        bert = model.bind({"params": params}, mutable=others)
        with matmul_precision(self.dtype):
            sums, sown = self.apply(variables, bert, batch, dropout_keys, mutable=others)
        return sums, layer_sums(sown, {k: x for k, x in bert.variables.items() if k != "params"})

    @nn.nowrap
    def all_counts(self, batch: DeviceBatch) -> dict[str, Scalar]:
        """`counts`, and for the layers' term the number of real tokens."""
        return self.counts(batch) | {LAYER_TERM: (batch["mask"] > 0).sum(dtype=jnp.float32)}

    @nn.nowrap
    def loss(self, sums: Sums, counts: dict[str, Scalar]) -> tuple[Scalar, dict[str, Scalar]]:
        """The weighted total of the terms, and the means that a training row shows."""
        total, means = jnp.float32(0), dict[str, Scalar]()
        for term, factor in (self.loss_weights() | {LAYER_TERM: 1.0}).items():
            if term in sums:
                count = jnp.where(counts[term] > 0, counts[term], 1)
                for name, value in sums[term].items():
                    means[f"{term}_{name}"] = in_percent(name, value / count)
                total += factor * means[f"{term}_loss"]
        return total, means

    @nn.nowrap
    def initial_params(self, key: PRNGKeyArray, phase: Phase) -> Params:
        """All the weights but the constants."""
        params = self.model().initial_params(key)
        if OBJECTIVE_WEIGHTS not in self.param_specs(phase):
            return params
        return params | {
            OBJECTIVE_WEIGHTS: nn.meta.unbox(self._init(jax.random.fold_in(key, 1), params, phase))
        }

    @nn.nowrap
    def param_specs(self, phase: Phase) -> ParamSpecs:
        """What each of the weights declares about itself, the constants too."""
        weights = self.model().param_specs()

        def init() -> Params:
            return self._init(jax.random.key(0), _zeros(weights), phase)

        # Only a compact method or `setup` can make any, and looking means tracing the whole model.
        is_compact = hasattr(type(self).__call__, "compact")
        has_submodules = is_compact or type(self).setup != Objective.setup
        others = {OBJECTIVE_WEIGHTS: describe(init) if has_submodules else {}}
        others[CONSTANTS] = self.constant_specs()
        return weights | {name: part for name, part in others.items() if part}

    @nn.nowrap
    def _inputs(self, params: Params, state: dict[str, Any] | None, step: Any) -> dict[str, Any]:
        """The Flax collections that `__call__` reads besides its weights."""
        state = jax.lax.stop_gradient(self.initial_state(params) if state is None else state)
        run = {"state": state, "step": jnp.int32(step)}
        return {"run": run, CONSTANTS: params.get(CONSTANTS, {})}

    @nn.nowrap
    def _init(self, key: PRNGKeyArray, params: Params, phase: Phase) -> Params:
        row = jax.tree.map(jnp.asarray, self.example_row(phase))
        bert = self.model().bind({"params": params})
        inputs = self._inputs(params | {CONSTANTS: _zeros(self.constant_specs())}, None, 0)
        _, made = self.apply(inputs, bert, row, None, rngs=key, mutable="params")
        return made.get("params", {})


def in_percent(name: str, mean: Any) -> Any:
    """Accuracies are reported as percentages, and other metrics as they are."""
    return 100 * mean if name.endswith("accuracy") else mean


def _zeros(weights: ParamSpecs) -> Params:
    return jax.tree.map(lambda weight: jnp.zeros(weight.shape), weights)
