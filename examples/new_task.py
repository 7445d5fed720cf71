"""A new task: ordinal regression with CORAL (Cao et al., 2020, arXiv:1901.07884).

The labels are ranks, such as 1 to 5 stars. The head gives a text one score and learns a threshold
between each two ranks, so a near miss costs less than a far one. FOLDER holds train.csv and
dev.csv, with the columns `text` and `label`.

    bert-jax finetune --config=new_task.py --config.init_from=MODEL --config.data.path=FOLDER \\
      --workdir=RUN
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from bert_jax import InputError
from bert_jax.configs import finetune
from bert_jax.parts import Classification, DeviceBatch, Label, OutputLayer, Setup, register


class Thresholds(OutputLayer):
    @nn.compact
    def __call__(self, pooled: Float[Array, "... h"]) -> Float[Array, "... ranks-1"]:
        """The k-th logit says whether the rank is above k."""
        score = self.dense("score", 1, axes=("hidden", None))(pooled).astype(jnp.float32)
        evenly = jnp.arange(self.outputs - 1) - (self.outputs - 2) / 2
        return score - self.param("thresholds", lambda key: evenly)


@register("ordinal")
class Ordinal(Classification):
    best_by = "spearman"
    takes_regression = False

    def output_layer(self) -> type[OutputLayer]:
        return Thresholds

    def labels_in(self, records: Sequence[Any], config: ConfigDict) -> tuple[str, ...]:
        if wrong := [record for record in records if not record.label.isdecimal()]:
            raise InputError(f"{wrong[0].where}: {wrong[0].label!r} is not a whole number.")
        return super().labels_in(records, config)  # in numerical order

    def loss(self, logits: Float[Array, "b e ranks-1"], batch: DeviceBatch) -> Float[Array, ""]:
        is_above = batch["labels"][..., None] > jnp.arange(logits.shape[-1])
        losses = optax.sigmoid_binary_cross_entropy(logits, is_above).sum(axis=-1)
        return (losses * batch["weights"]).sum()

    def decode(self, records: Any, examples: Any, logits: Any, setup: Setup) -> list[Label | float]:
        return [Label(setup.labels[(row > 0).sum()]) for row in logits]

    def scores(self, records: Sequence[Any], predictions: Sequence[Any]) -> dict[str, float | None]:
        gold = [record._replace(label=float(record.label)) for record in records]
        ranks = [float(prediction.label) for prediction in predictions]
        error = np.abs(np.subtract([record.label for record in gold], ranks)).mean()
        return super().scores(gold, ranks) | {"mean_absolute_error": float(error)}


def get_config() -> ConfigDict:
    config = finetune.get_config("classify")
    config.task = "ordinal"
    return config
