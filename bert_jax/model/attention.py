"""Multi-head self-attention."""

from typing import ClassVar

from flax import linen as nn

from bert_jax.model.architecture import ATTENTION
from bert_jax.model.attention_kernels import attention
from bert_jax.model.attention_kernels.pattern import Heads, Pattern, Probabilities
from bert_jax.model.context import Context
from bert_jax.model.dropout import Dropout
from bert_jax.model.module import BertModule, Hidden
from bert_jax.model.rotary import rotate


class Attention(BertModule):
    """Kernels keep the heads as an axis, which spares TPUs a reshape."""

    slot: ClassVar = ATTENTION
    index: int = 0  # of its layer, from 0

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> tuple[Hidden, Probabilities | None]:
        heads, probabilities = self.attend(x, context)
        if context.head_mask is not None:
            heads *= context.head_mask[self.index][:, None]
        output = self.dense("output", self.arch.hidden_size, ("heads", None, "hidden"))
        return output(_constrain_heads(heads)), probabilities

    def attend(self, x: Hidden, context: Context) -> tuple[Heads, Probabilities | None]:
        """Each head's output. A subclass may return None for the probabilities."""
        query, key, value = (self.project(name, x) for name in ("query", "key", "value"))
        arch, window = self.arch, self.arch.window_at(self.index)
        if arch.qk_norm:
            query, key = self.norm("query_norm", "rms")(query), self.norm("key_norm", "rms")(key)
        if arch.positions == "rotary":
            base = (window and arch.local_rotary_base) or arch.rotary_base
            query, key = (
                rotate(query, context.positions, base),
                rotate(key, context.positions, base),
            )
        keys = Dropout(arch.attention_dropout, name="dropout").own_keys(context.dropout_keys)
        pattern = Pattern(context, window, arch.positions == "alibi", arch.attention_dropout, keys)
        return attention(query, key, value, pattern)

    def project(self, name: str, x: Hidden) -> Heads:
        """A new dense layer from the hidden state to a vector for each head."""
        features = (self.arch.num_heads, self.arch.head_size)
        return _constrain_heads(self.dense(name, features, ("hidden", "heads", None))(x))


def _constrain_heads(x: Heads) -> Heads:
    return nn.with_logical_constraint(x, ("batch", None, "heads", None))
