"""ELECTRA (Clark et al., 2020): a small generator fills the masks, and the model spots its words.

The run delivers the discriminator. The generator's weights are kept only for resuming.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from jaxtyping import Array, Float, Int, UInt32

from bert_jax.config.kinds import POSITIVE
from bert_jax.config.registry import register
from bert_jax.config.schema import Scope, key
from bert_jax.data.batches import Batch, DeviceBatch
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Bert, BertModule, pick
from bert_jax.model.dropout import RowKeys, scramble
from bert_jax.model.inputs import Inputs
from bert_jax.model.weights import Params
from bert_jax.tasks.objectives.masked_lm import cross_entropy_sums
from bert_jax.tasks.objectives.objective import Sums
from bert_jax.tasks.objectives.pretraining_objective import PretrainingObjective


@register("electra")
class Electra(PretrainingObjective):
    generator_width: float = key(
        1 / 3, POSITIVE, "The generator's width as a fraction of the model's.", scope=Scope.STATE
    )
    weight: float = key(50.0, POSITIVE, "Of the discriminator's loss.")

    @nn.nowrap
    def check(self) -> None:
        if self.rows.has_pair_labels or self.arch.direction != "both":
            raise InputError(
                "This objective needs objective.nsp=False, objective.sop=False and "
                "model.direction=both."
            )

    @nn.nowrap
    def heads(self) -> tuple[str, ...]:
        return ("replaced",)

    @nn.nowrap
    def loss_weights(self) -> dict[str, float]:
        return {"generator": 1.0, "replaced": self.weight}

    @nn.nowrap
    def prepare(self, batch: Batch, keys: Keys) -> Batch:
        targets = batch["mlm_weights"]
        return batch | {
            "sample_keys": keys.fold("sample").spread(targets.shape[1]).bits.astype(np.uint32),
            "generator_weights": targets,
            "replaced_weights": batch["mask"] > 0,
        }

    @nn.compact
    def __call__(self, bert: Bert, batch: DeviceBatch, dropout_keys: RowKeys | None) -> Sums:
        generator = Generator(self.generator_arch(), self.dtype, name="generator")
        guesses = generator(bert, self.generator_embeddings(bert), batch, dropout_keys)
        samples = sample(jax.lax.stop_gradient(guesses), batch["sample_keys"])
        token_ids = _with_targets(batch, samples)
        is_replaced = token_ids != _with_targets(batch, batch["mlm_labels"])

        out = self.encode(bert, batch, dropout_keys, token_ids=token_ids)
        logits, weights = out.logits["replaced"][..., 0], batch["replaced_weights"]
        metrics = {
            "loss": optax.sigmoid_binary_cross_entropy(logits, is_replaced),
            "accuracy": (logits > 0) == is_replaced,
            "fraction": is_replaced,
        }
        return {
            "generator": cross_entropy_sums(guesses, batch["mlm_labels"], batch["mlm_weights"]),
            "replaced": {k: (x * weights).sum(dtype=jnp.float32) for k, x in metrics.items()},
        }

    @nn.nowrap
    def generator_embeddings(self, bert: Bert) -> Params:
        """The generator borrows the discriminator's tables and their norm."""
        return bert.variables["params"]["embeddings"]

    @nn.nowrap
    def generator_arch(self) -> Architecture:
        """The generator is as deep as the model, with fewer heads and a narrower MLP."""
        arch, fraction = self.arch, self.generator_width
        heads = max(1, round(fraction * arch.num_heads))
        head_size = 2 * max(1, round(fraction * arch.hidden_size / heads / 2))  # even, for rotary
        return dataclasses.replace(
            arch,
            num_heads=heads,
            num_kv_heads=None,
            hidden_size=heads * head_size,
            intermediate_size=max(1, round(fraction * arch.intermediate_size)),
            embedding_size=arch.table_width,
            mlm_transform=True,
            output_bias=True,
        )


class Generator(BertModule):
    """A masked language model that is given the weights of its embeddings."""

    @nn.compact
    def __call__(
        self, bert: Bert, embeddings: Params, batch: DeviceBatch, dropout_keys: RowKeys | None
    ) -> Float[Array, "b p v"]:
        shared = bert.part("embeddings", project=False, parent=None).bind({"params": embeddings})
        ids, segments, positions = (
            batch["token_ids"],
            batch["segment_ids"],
            batch.get("position_ids"),
        )
        x = shared(ids, segments, positions, dropout_keys)
        if self.arch.embedding_size:
            x = self.dense("projection", self.arch.hidden_size, (None, "hidden"))(x)
        context = bert.context(
            Inputs(ids, segments, batch["mask"], positions, dropout_keys=dropout_keys)
        )
        encoder, head = self.part("encoder", name="encoder"), self.part("mlm_head", name="mlm")
        encoder.share_positions(context)
        layers, _ = encoder(x, context)
        return head(pick(layers[-1], batch["mlm_positions"]), shared.tokens)


def sample(logits: Float[Array, "b p v"], keys: UInt32[Array, "b p"]) -> Int[Array, "b p"]:
    """Draws from the softmax by adding Gumbel noise, a hash that no mesh changes."""
    words = jnp.arange(logits.shape[-1], dtype=jnp.uint32)
    bits = scramble(scramble(words, keys[..., None]), keys[..., None])
    uniform = ((bits >> 9).astype(jnp.float32) + 0.5) * 2.0**-23
    return jnp.argmax(logits - jnp.log(-jnp.log(uniform)), axis=-1)


def _with_targets(batch: DeviceBatch, ids: Int[Array, "b p"]) -> Int[Array, "b s"]:
    """The rows' tokens, with `ids` at the targets' positions."""
    tokens = batch["token_ids"]
    positions = jnp.where(batch["mlm_weights"] > 0, batch["mlm_positions"], tokens.shape[1])
    return jax.vmap(lambda row, at, new: row.at[at].set(new, mode="drop"))(tokens, positions, ids)
