"""The losses against a teacher: DistilBERT's (Sanh et al., 2019), and a classifier's."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array

from bert_jax.config.kinds import NON_NEGATIVE
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.data.batches import Batch, DeviceBatch
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.model.dropout import RowKeys
from bert_jax.model.pooling import unit_length
from bert_jax.tasks.losses import soft_label_losses
from bert_jax.tasks.objectives.masked_lm import MaskedLM
from bert_jax.tasks.objectives.objective import Scalar, Sums
from bert_jax.tasks.objectives.supervised_loss import SupervisedLoss
from bert_jax.training.distillation.teacher import LearnsFromTeacher


@register("distill")
class Distillation(MaskedLM, LearnsFromTeacher):
    teacher_head = "mlm"
    cosine_weight: float = key(
        1.0, NON_NEGATIVE, "Of the cosine distance between the two models' last layers."
    )

    @nn.nowrap
    def check(self) -> None:
        if (theirs := self.teacher.module.arch.direction) != self.arch.direction:
            raise InputError(
                f"objective.teacher reads {theirs}, and model.direction is {self.arch.direction}."
            )

    @nn.nowrap
    def prepare(self, batch: Batch, keys: Keys) -> Batch:
        weights = {"teacher_weights": batch["mlm_weights"], "cosine_weights": batch["mask"] > 0}
        return batch | weights

    @nn.compact
    def __call__(self, bert: Bert, batch: DeviceBatch, dropout_keys: RowKeys | None) -> Sums:
        ours = self.encode(bert, batch, dropout_keys, mlm_positions=batch["mlm_positions"])
        theirs = self.run_teacher(batch, mlm_positions=batch["mlm_positions"])
        # Either token table may have spare rows.
        logits = [out.logits["mlm"][..., : self.tokenizer.vocab_size] for out in (ours, theirs)]
        divergences = soft_label_losses(logits[0], logits[1], self.teacher.settings.temperature)

        vectors, width = ours.sequence, theirs.sequence.shape[-1]
        if width != self.arch.hidden_size:
            vectors = self.dense("projection", width, ("hidden", None))(vectors)
        distances = 1 - jnp.sum(unit_length(vectors) * unit_length(theirs.sequence), axis=-1)
        return self.head_sums(ours, batch) | {
            "teacher": {"loss": (divergences * batch["teacher_weights"]).sum()},
            "cosine": {"loss": (distances * batch["cosine_weights"]).sum()},
        }

    @nn.nowrap
    def loss_weights(self) -> dict[str, float]:
        stated = self.teacher.settings
        labelled = dict.fromkeys(super().loss_weights(), stated.label_weight)
        return labelled | {"teacher": stated.teacher_weight, "cosine": self.cosine_weight}


class DistilledLoss(SupervisedLoss, LearnsFromTeacher):
    """A labelled task's loss, and the same task's loss against the teacher's logits."""

    @nn.nowrap
    def sums_of(self, logits: Array, batch: DeviceBatch) -> Sums:
        places = {label: place for place, label in enumerate(self.teacher.labels)}
        order = jnp.array([places[label] for label in self.labels])
        theirs = self.run_teacher(batch).logits[self.task.head][..., order]
        loss = self.task.teacher_loss(logits, theirs, batch, self.teacher.settings.temperature)
        return super().sums_of(logits, batch) | {"teacher": {"loss": loss}}

    @nn.nowrap
    def loss_weights(self) -> dict[str, float]:
        stated = self.teacher.settings
        return {self.task.head: stated.label_weight, "teacher": stated.teacher_weight}

    @nn.nowrap
    def counts(self, batch: DeviceBatch) -> dict[str, Scalar]:
        return super().counts(batch) | {"teacher": batch["weights"].sum(dtype=jnp.float32)}
