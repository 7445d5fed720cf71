"""State without a gradient: data2vec's teacher (Baevski et al., 2022, arXiv:2202.03555).

The teacher is a moving average of the model's own weights, and reads the text unmasked. At each
masked position, the model predicts the mean of the teacher's top layers.

    bert-jax pretrain --config=ema_teacher.py --config.data.path=CORPUS --workdir=RUN
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from jaxtyping import Array, Int, UInt32
from ml_collections import ConfigDict

from bert_jax.config import BELOW_ONE, COUNT
from bert_jax.configs import pretrain
from bert_jax.model import Bert, pick
from bert_jax.parts import Batch, DeviceBatch, Keys, PretrainingObjective, Sums, key, register


@register("data2vec")
class Data2Vec(PretrainingObjective):
    first_decay: float = key(0.999, BELOW_ONE, "The teacher's decay at the first step.")
    last_decay: float = key(0.9999, BELOW_ONE, "Its decay after `ramp` steps.")
    ramp: int = key(100_000, COUNT, "Steps from the one to the other.")
    top_layers: int = key(8, COUNT, "How many of the teacher's last layers make the target.")

    def loss_weights(self) -> dict[str, float]:
        return {"latent": 1.0}

    def initial_state(self, params: dict) -> dict:
        """An array that is named and shaped like a weight is sharded like it."""
        return {part: params[part] for part in ("embeddings", "encoder")}

    def updated_state(self, state: dict, params: dict, step: Int[Array, ""]) -> dict:
        decay = optax.linear_schedule(self.first_decay, self.last_decay, self.ramp)(step)
        return optax.incremental_update(self.initial_state(params), state, 1 - decay)

    def prepare(self, batch: Batch, keys: Keys) -> Batch:
        text = batch["token_ids"].copy()
        row, slot = np.nonzero(batch["mlm_weights"])
        text[row, batch["mlm_positions"][row, slot]] = batch["mlm_labels"][row, slot]
        return batch | {"unmasked_ids": text, "latent_weights": batch["mlm_weights"]}

    @nn.compact
    def __call__(
        self, bert: Bert, batch: DeviceBatch, dropout_keys: UInt32[Array, "b 2"] | None
    ) -> Sums:
        positions, weights = batch["mlm_positions"], batch["latent_weights"]
        teacher = self.encode_with(self.state, batch, token_ids=batch["unmasked_ids"])
        layers = teacher.layers[1:][-self.top_layers :]
        vectors = jnp.stack([pick(layer, positions) for layer in layers]).astype(jnp.float32)
        targets = jax.nn.standardize(vectors, axis=-1).mean(axis=0)

        student = pick(self.encode(bert, batch, dropout_keys).sequence, positions)
        guesses = self.dense("regression", self.arch.hidden_size, ("hidden", None))(student)
        losses = optax.huber_loss(guesses, targets).mean(axis=-1)
        # Every sum besides the loss is a metric: here, latent_size.
        sizes = jnp.sqrt((targets**2).mean(axis=-1))
        return {"latent": {"loss": (losses * weights).sum(), "size": (sizes * weights).sum()}}


def get_config(variant: str = "demo") -> ConfigDict:
    config = pretrain.get_config(variant)
    config.objective.name, config.objective.nsp = "data2vec", False
    config.objective.data2vec.ramp = config.train.steps // 10
    return config
