"""The base class of the objectives in which some rows of each batch have other targets."""

import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from bert_jax.data.batches import Batch, DeviceBatch
from bert_jax.data.pretraining.pairs import Pairs
from bert_jax.data.pretraining.row_layout import listed_targets, unmasked_rows
from bert_jax.data.randomness import Keys
from bert_jax.model import BertOutput, pick
from bert_jax.tasks.objectives.masked_lm import MaskedLM

Positions = Int[np.ndarray, "b s"]  # of each token in its example
Targets = tuple[
    Int[np.ndarray, "b s"], Bool[np.ndarray, "b s"]
]  # the ids seen, and what to predict


class RowMix(MaskedLM):
    """The rows of the lowest ranks leave the MLM term for a term of their own.

    Every micro-batch has its share of them, so the second term's logits are computed only there.
    Each term weighs as much as its share of the rows.
    """

    term: ClassVar[str]

    @nn.nowrap
    def share(self) -> float:
        """Of the rows, rounded up."""
        raise NotImplementedError

    @nn.nowrap
    def other_targets(self, rows: Pairs, positions: Positions, keys: Keys) -> Targets:
        """What those rows show and predict, given their text without masks."""
        raise NotImplementedError

    @nn.nowrap
    def most_targets(self, length: int) -> int:
        return length

    @nn.nowrap
    def loss_weights(self) -> dict[str, float]:
        return super().loss_weights() | {"mlm": 1 - self.share(), self.term: self.share()}

    @nn.nowrap
    def prepare_rows(
        self, batch: Batch, keys: Keys, ranks: Int[np.ndarray, " b"], size: int
    ) -> Batch:
        is_other, length = (ranks < self._count(size))[:, None], batch["mask"].shape[1]
        text = unmasked_rows(batch, self.tokenizer)
        in_example = batch.get("position_ids", np.arange(length)[None].repeat(len(ranks), 0))
        ids, chosen = self.other_targets(text, in_example, keys.fold(self.term))
        positions, labels, weights = listed_targets(
            text, chosen & is_other, self.most_targets(length)
        )
        if self.arch.is_shifted:  # As in the MLM head, an example's first token reads itself.
            positions = positions - (np.take_along_axis(in_example, positions, axis=1) > 0)
        own = {"positions": positions, "labels": labels, "weights": weights, "rows": is_other}
        changed = {f"{self.term}_{name}": array for name, array in own.items()}
        changed["token_ids"] = np.where(is_other, ids, batch["token_ids"])
        changed["mlm_weights"] = batch["mlm_weights"] * ~is_other
        return self.prepare(batch | changed, keys)

    @nn.nowrap
    def at_other_targets(
        self, out: BertOutput, batch: DeviceBatch
    ) -> tuple[Float[Array, "rows p h"], Int[Array, "rows p"], Int[Array, "rows p"]]:
        """The vectors, the labels and the weights of the second term."""
        chosen = jnp.argsort(~batch[f"{self.term}_rows"][:, 0])[: self._count(len(out.sequence))]
        positions, labels, weights = (
            batch[f"{self.term}_{name}"][chosen] for name in ("positions", "labels", "weights")
        )
        return pick(out.sequence[chosen], positions), labels, weights

    @nn.nowrap
    def _count(self, rows: int) -> int:
        return math.ceil(round(self.share() * rows, 6))
