"""The objective of fine-tuning: a labelled task's loss on its head's logits."""

import math

from flax import linen as nn
from jaxtyping import Array

from bert_jax.config.curriculum import Phase
from bert_jax.data.batches import Batch, DeviceBatch
from bert_jax.model import Bert, Readout
from bert_jax.model.dropout import RowKeys
from bert_jax.model.head import with_pooler
from bert_jax.model.readout import ENCODER_PARTS
from bert_jax.tasks.objectives.objective import Objective, Scalar, Sums
from bert_jax.tasks.supervised.base import Supervised
from bert_jax.tasks.supervised.packed_batches import PackedBatches


class SupervisedLoss(Objective):
    task: Supervised = None  # type: ignore[assignment]
    batches: PackedBatches = None  # type: ignore[assignment]
    labels: tuple[str, ...] = ()
    readout: Readout = Readout()
    frozen_encoder: bool = False

    def __call__(self, bert: Bert, batch: DeviceBatch, dropout_keys: RowKeys | None) -> Sums:
        logits = self.encode(bert, batch, dropout_keys).logits[self.task.head]
        return self.sums_of(logits, batch)

    @nn.nowrap
    def sums_of(self, logits: Array, batch: DeviceBatch) -> Sums:
        return {self.task.head: {"loss": self.task.loss(logits, batch)}}

    @nn.nowrap
    def model(self) -> Bert:
        head = self.task.head
        return Bert(
            self.arch,
            heads=with_pooler(head, self.arch),
            num_labels=len(self.labels),
            readout=self.readout,
            output_layer=self.task.output_layer(),
            heads_only=True,
            parent=None,
        )

    @nn.nowrap
    def frozen(self) -> tuple[str, ...]:
        return ENCODER_PARTS if self.frozen_encoder else ()

    @nn.nowrap
    def loss_weights(self) -> dict[str, float]:
        return {self.task.head: 1.0}

    @nn.nowrap
    def counts(self, batch: DeviceBatch) -> dict[str, Scalar]:
        return {self.task.head: self.task.count(batch)}

    @nn.nowrap
    def uniform_loss(self) -> float | None:
        return math.log(len(self.labels)) if len(self.labels) > 1 else None

    @nn.nowrap
    def example_row(self, phase: Phase) -> Batch:
        return self.batches.example_row()

    @nn.nowrap
    def tokens_per_step(self, phase: Phase) -> float:
        return phase.batch_size * float(self.batches.lengths.mean())
