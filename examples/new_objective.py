"""A new objective: RetroMAE's auto-encoder (Xiao et al., 2022, arXiv:2205.12035).

Beside MLM, a one-layer decoder rebuilds a far more heavily masked copy of the text. All that it
gets from the encoder is the [CLS] vector, which must therefore sum the text up. This is the paper's
basic decoding, without its two-stream attention. The run delivers the encoder alone.

    bert-jax pretrain --config=new_objective.py --config.data.path=CORPUS --workdir=RUN
"""

import numpy as np
from flax import linen as nn
from jaxtyping import Array, UInt32
from ml_collections import ConfigDict

from bert_jax import InputError
from bert_jax.config import FRACTION, POSITIVE
from bert_jax.configs import pretrain
from bert_jax.model import Bert, Context, EncoderLayer, MaskedWordHead
from bert_jax.model.layers import Embeddings
from bert_jax.parts import Batch, DeviceBatch, Keys, MaskedLM, Sums, key, register
from bert_jax.parts import cross_entropy_sums as cross_entropy


@register("retromae")
class RetroMAE(MaskedLM):
    mask_rate: float = key(0.5, FRACTION, "Fraction of the decoder's tokens that are masked.")
    weight: float = key(1.0, POSITIVE, "Of the decoder's loss.")

    def loss_weights(self) -> dict[str, float]:
        return super().loss_weights() | {"decoder": self.weight}

    def check(self) -> None:
        if self.rows.pack or self.arch.direction != "both":
            raise InputError("retromae needs data.pack=False and model.direction=both.")

    def prepare(self, batch: Batch, keys: Keys) -> Batch:
        """The decoder's own masking, in NumPy. The keys make it repeat when the run resumes."""
        text = batch["token_ids"].copy()
        row, slot = np.nonzero(batch["mlm_weights"])
        text[row, batch["mlm_positions"][row, slot]] = batch["mlm_labels"][row, slot]
        is_word = (batch["mask"] > 0) & ~np.isin(text, self.tokenizer.special_ids)
        hidden = is_word & (keys.spread(text.shape[1]).uniform() < self.mask_rate)
        ids = np.where(hidden, self.tokenizer.mask_id, text)
        return batch | {"decoder_ids": ids, "decoder_labels": text, "decoder_weights": hidden}

    @nn.compact
    def __call__(
        self, bert: Bert, batch: DeviceBatch, dropout_keys: UInt32[Array, "b 2"] | None
    ) -> Sums:
        out = self.encode(bert, batch, dropout_keys, mlm_positions=batch["mlm_positions"])
        # The decoder borrows the encoder's embeddings and MLM head. Only its layer is new.
        shared, parts = bert.variables["params"], (self.arch, self.dtype)
        embed = Embeddings(*parts, parent=None).bind({"params": shared["embeddings"]})
        predict = MaskedWordHead(*parts, parent=None).bind({"params": shared["mlm"]})

        x = embed(batch["decoder_ids"], batch["segment_ids"]).at[:, 0].set(out.sequence[:, 0])
        context = Context.of(batch["mask"], dropout_keys=dropout_keys)
        x, _ = EncoderLayer(*parts, name="decoder")(x, context)
        logits = predict(x, embed.tokens)
        decoder = cross_entropy(logits, batch["decoder_labels"], batch["decoder_weights"])
        return self.head_sums(out, batch) | {"decoder": decoder}


def get_config(variant: str = "demo") -> ConfigDict:
    config = pretrain.get_config(variant)
    config.objective.name, config.objective.nsp = "retromae", False
    config.masking.rate = 0.3
    return config
