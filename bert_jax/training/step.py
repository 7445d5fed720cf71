"""One training step, as a pure function: the gradient of the loss, and the optimizer's update.

It is written for the whole global batch. `jax.jit` splits it over the devices.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from bert_jax.data.batches import DeviceBatch
from bert_jax.model.dropout import RowKeys, row_keys
from bert_jax.model.weights import Params
from bert_jax.tasks.objectives.objective import Objective, Scalar, Sums
from bert_jax.training.trainable import TrainableWeights, merged

Metrics = dict[str, Scalar]


class TrainState(NamedTuple):
    params: Params
    optimizer: optax.OptState
    objective_state: Any  # Arrays that are not trained, such as a moving average. BERT has none.


class StepInput(NamedTuple):
    """The scalars are data, not constants, so one compiled step serves every seed and schedule."""

    batch: DeviceBatch
    seed: Int[Array, ""]
    step: Int[Array, ""]  # the number of finished steps
    learning_rate: Float[Array, ""]


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    objective: Objective  # It runs the model on a batch, and sums up the loss.
    # Makes the optimizer for a learning rate. The default is Adam with weight decay and clipping.
    optimizer: Callable[[Scalar], optax.GradientTransformationExtraArgs]
    trainable: TrainableWeights  # It selects the weights to train. `merged` puts them back.
    shardings: Params  # where each weight lies on the devices
    accumulation: int  # the number of micro-batches that a batch is split into
    model_options: Mapping[str, Any]  # They change the speed and the memory, but not the result.

    def train(self, state: TrainState, inputs: StepInput) -> tuple[TrainState, Metrics]:
        batch, mask = inputs.batch, inputs.batch["mask"]
        # Each row has its own dropout key, so no split of the batch changes what is dropped.
        step_key = jax.random.fold_in(key_for("dropout", inputs.seed), inputs.step)
        dropout_keys = row_keys(step_key, jnp.arange(len(mask)))

        grads, metrics = self.gradients(state, batch, dropout_keys, inputs.step)
        grads = jax.lax.with_sharding_constraint(grads, self.trainable.select(self.shardings))
        weights = self.trainable.select(state.params)
        updates, optimizer_state = self.optimizer(inputs.learning_rate).update(
            grads, state.optimizer, weights, value=metrics["loss"]
        )
        params = merged(state.params, optax.apply_updates(weights, updates))
        objective_state = self.objective.updated_state(state.objective_state, params, inputs.step)

        metrics["grad_norm"] = optax.tree.norm(grads)
        metrics["tokens"] = (mask > 0).sum()
        metrics["empty_rows"] = (mask[:, 0] == 0).mean()  # those that are all padding
        return TrainState(params, optimizer_state, objective_state), metrics

    def gradients(
        self, state: TrainState, batch: DeviceBatch, keys: RowKeys | None, step: Int[Array, ""]
    ) -> tuple[Params, Metrics]:
        """The gradient of the batch's loss, and that loss with the means of its terms."""
        # Each micro-batch divides by the counts of the whole batch, so their gradients just add up.
        counts = self.objective.all_counts(batch)  # each term's number of targets

        def loss(
            weights: Params, batch: DeviceBatch, keys: RowKeys | None
        ) -> tuple[Scalar, Metrics]:
            params = merged(state.params, weights)
            sums = self._sums(state._replace(params=params), batch, keys, step)
            # Each term's sum is divided by its count and weighted by `loss_weights`.
            total, means = self.objective.loss(sums, counts)
            return total, {"loss": total, **means}

        def micro_batch(batch: DeviceBatch, keys: RowKeys | None) -> tuple[Params, Metrics]:
            return jax.grad(loss, has_aux=True)(self.trainable.select(state.params), batch, keys)

        return sum_over_micro_batches(micro_batch, self.accumulation, batch, keys)

    def evaluate(
        self, state: TrainState, batch: DeviceBatch, step: Int[Array, ""]
    ) -> tuple[Sums, dict[str, Scalar]]:
        """Each term's sums and its count, without dropout."""
        sums = sum_over_micro_batches(
            lambda batch: self._sums(state, batch, None, step), self.accumulation, batch
        )
        return sums, {
            term: n for term, n in self.objective.all_counts(batch).items() if term in sums
        }

    def _sums(
        self, state: TrainState, batch: DeviceBatch, keys: RowKeys | None, step: Int[Array, ""]
    ) -> Sums:
        """Calls the objective, such as `MaskedLM`, on the model with these weights."""
        return self.objective.sums(
            state.params, batch, keys, state.objective_state, step, **self.model_options
        )


def sum_over_micro_batches(function: Callable[..., Any], count: int, *batches: Any) -> Any:
    """Calls the function on `count` parts of the batches, one after another, and adds up."""
    if count == 1:
        return function(*batches)
    # Micro-batch i has every count-th row from the i-th, so no row leaves its device.
    split = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batches)
    jitted = jax.jit(function)  # Traced once for both the shapes and the loop.
    shapes = jitted.eval_shape(*jax.tree.map(lambda x: x[0], split))
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    total, _ = jax.lax.scan(lambda done, x: (optax.tree.add(done, jitted(*x)), None), zeros, split)
    return total


def key_for(purpose: str, seed: Int[Array, ""]) -> PRNGKeyArray:
    """The first weights and dropout get independent keys from the one seed."""
    return jax.random.fold_in(jax.random.key(seed), ("weights", "dropout").index(purpose))
