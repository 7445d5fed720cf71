"""The loss on the vectors of queries and their passages: n lists of k inputs each."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from bert_jax.config.kinds import COUNT, POSITIVE, one_of, tuple_of
from bert_jax.config.schema import key
from bert_jax.data.batches import DeviceBatch
from bert_jax.errors import InputError
from bert_jax.model.pooling import unit_length
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.retrieval.list_losses import EXCLUDED, divergence_losses, margin_losses

CONTRASTIVE = "contrastive"
_LOSSES = (CONTRASTIVE, "margin_mse", "kl")


@dataclasses.dataclass(eq=False, kw_only=True)
class VectorLoss:
    """A list is a query, a positive and its hard negatives. `batch` has these labels for each:

    texts      a number for each input, which its copies share. 0 is padding.
    positives  the numbers of all the query's known positives
    teachers   a teacher's score for each passage
    """

    scale: float = key(20.0, POSITIVE, "Multiplies the cosine similarities, in every loss.")
    losses: tuple[str, ...] = key(
        (CONTRASTIVE,),
        tuple_of(one_of(*_LOSSES), ", ".join(_LOSSES)),
        "[Those](retrieval.md#losses) that are summed. All but the first need a teacher's scores.",
    )
    temperature: float = key(1.0, POSITIVE, "Divides both sides' scores in `kl`.")
    matryoshka: tuple[int, ...] | None = key(
        None, tuple_of(COUNT, "sizes"), "The loss is also taken on these prefixes of the vectors."
    )

    @property
    def needs_teacher(self) -> bool:
        return set(self.losses) != {CONTRASTIVE}

    def loss(self, logits: Float[Array, "n k h"], batch: DeviceBatch) -> Scalar:
        sizes, width = {*(self.matryoshka or ())}, logits.shape[-1]
        if max(sizes, default=0) > width:
            raise InputError(f"data.embed.matryoshka has {max(sizes)}, but a vector has {width}.")
        each = [self._losses(unit_length(logits[..., :n]), batch) for n in sorted(sizes | {width})]
        return (sum(each) * batch["weights"]).sum()

    def _losses(self, vectors: Float[Array, "n k h"], batch: DeviceBatch) -> Float[Array, " n"]:
        queries, passages = self.scale * vectors[:, 0], vectors[:, 1:]
        own, is_present = (queries[:, None] * passages).sum(axis=-1), batch["is_present"][:, 1:]
        total = jnp.zeros(len(vectors))
        if CONTRASTIVE in self.losses:
            scores = jnp.einsum("ih,jkh->ijk", queries, passages, precision="highest")
            scores = nn.with_logical_constraint(scores, ("batch", None, None))
            negatives = jnp.where(_is_negative(batch), scores, EXCLUDED)
            total += jax.nn.softplus(jax.nn.logsumexp(negatives, axis=(1, 2)) - own[:, 0])
        if "margin_mse" in self.losses:
            total += margin_losses(own, batch["teachers"], is_present)
        if "kl" in self.losses:
            total += divergence_losses(own, batch["teachers"], is_present, self.temperature)
        return total


def _is_negative(batch: DeviceBatch) -> Bool[Array, "n n passages"]:
    """Whether a passage is a negative for a query: no padding, positive or copy of the query."""
    queries, passages = batch["texts"][:, 0], batch["texts"][:, 1:]
    if (positives := batch.get("positives")) is None:  # An older run knows only the batch's.
        positives = jnp.where(queries[:, None] == queries, passages[:, 0], 0)
    is_positive = (positives[:, None, None, :] == passages[..., None]).any(axis=-1)
    return (passages > 0) & (passages != queries[:, None, None]) & ~is_positive
