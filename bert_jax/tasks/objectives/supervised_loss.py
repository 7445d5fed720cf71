"""The objective of fine-tuning: a labelled task's loss on its head's logits."""

import math

import jax.numpy as jnp
from flax import linen as nn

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
        sums = {self.task.head: {"loss": self.task.loss(logits, batch)}}
        if self.teacher:
            order = jnp.array([self.teacher.labels.index(label) for label in self.labels])
            theirs = self.run_teacher(batch).logits[self.task.head][..., order]
            temperature = self.teacher.settings.temperature
            sums["teacher"] = {"loss": self.task.teacher_loss(logits, theirs, batch, temperature)}
        return sums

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
        if not self.teacher:
            return {self.task.head: 1.0}
        stated = self.teacher.settings
        return {self.task.head: stated.label_weight, "teacher": stated.teacher_weight}

    @nn.nowrap
    def counts(self, batch: DeviceBatch) -> dict[str, Scalar]:
        unweighted = {"teacher": Supervised.count(self.task, batch)} if self.teacher else {}
        return {self.task.head: self.task.count(batch)} | unweighted

    @nn.nowrap
    def uniform_loss(self) -> float | None:
        return math.log(len(self.labels)) if len(self.labels) > 1 else None

    @nn.nowrap
    def example_row(self, phase: Phase) -> Batch:
        return self.batches.example_row()

    @nn.nowrap
    def tokens_per_step(self, phase: Phase) -> float:
        return phase.batch_size * float(self.batches.lengths.mean())
