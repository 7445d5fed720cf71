"""The methods by which a task chooses its head and computes its loss."""

import abc
from collections.abc import Callable, Sequence
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from bert_jax.data.batches import DeviceBatch
from bert_jax.model import OutputLayer
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.supervised.base.setup import Example
from bert_jax.tasks.supervised.base.weighting import Weighting, balancing

BatchLogits = Float[Array, "b x outputs"]  # x counts a row's tokens, or its examples


class Loss(abc.ABC):
    head: ClassVar[str]  # one of those in model/heads/tasks.py
    takes_teacher: bool = False  # whether `teacher_loss` matches `loss`
    takes_weighting: bool = False  # whether `loss` and `count` follow `weighting`
    has_dev_loss: bool = True  # whether the loss means anything on dev data
    objective_class: ClassVar[type | None] = None  # a subclass of `SupervisedLoss` to train with
    weighting = Weighting()  # Fine-tuning sets it.

    def output_layer(self) -> Callable[..., nn.Module]:
        """Returns the class of the head's last module, which by default is linear."""
        return OutputLayer

    def batches_class(self, config: ConfigDict) -> type | None:
        """Returns a subclass of `PackedBatches`, if the task lays its batches out itself."""
        return None

    @abc.abstractmethod
    def loss(self, logits: BatchLogits, batch: DeviceBatch) -> Scalar:
        """Returns the loss, summed over the batch."""

    def count(self, batch: DeviceBatch) -> Scalar:
        """Returns the number that the summed loss is divided by."""
        return batch["weights"].sum(dtype=jnp.float32)

    def teacher_loss(
        self, logits: BatchLogits, teachers: BatchLogits, batch: DeviceBatch, temperature: float
    ) -> Scalar:
        """Returns the summed loss against the logits of `objective.teacher`."""
        raise NotImplementedError

    def balanced_weights(
        self, examples: Sequence[Example], classes: int
    ) -> Float[np.ndarray, " c"]:
        """Returns the class weights that `data.class_weights=balanced` means."""
        return balancing(np.array([example.label for example in examples], int), classes)
