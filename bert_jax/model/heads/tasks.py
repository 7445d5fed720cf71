"""The heads that fine-tuning adds."""

from collections.abc import Callable

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from bert_jax.model.dense import Dense
from bert_jax.model.head import Encoded, Head, LinearHead, register_head
from bert_jax.model.pooling import pool, unit_length

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": nn.tanh,
    "relu": nn.relu,
    "gelu": lambda x: nn.gelu(x, approximate=False),
    "silu": nn.silu,
    "sigmoid": nn.sigmoid,
    "none": lambda x: x,
}


@register_head("classifier")
class Classifier(LinearHead):
    """A logit for each label of an example."""

    per_example = reads_pooled = has_labels = has_dropout = True


@register_head("choice")
class ChoiceHead(LinearHead):
    """One logit for each example, which is one of the choices of a question."""

    per_example = reads_pooled = has_dropout = True
    outputs = 1


@register_head("tagger")
class Tagger(LinearHead):
    """A logit for each label of each token."""

    has_labels = has_dropout = True


@register_head("span")
class SpanHead(LinearHead):
    """For each token, the logits that the answer starts there and that it ends there."""

    outputs = 2


@register_head("embed")
class SentenceVectors(Head):
    """One vector for each example, as `embed` returns it. Its only weights are optional layers."""

    per_example = True

    @nn.compact
    def read(self, encoded: Encoded) -> Float[Array, "b *e width"]:
        x, inputs, arch = encoded.features.astype(jnp.float32), encoded.inputs, self.arch
        pooled = [
            pool(x, inputs.mask, inputs.cls_positions, pooling, inputs.unpooled)
            for pooling in arch.sentence_pooling().split("+")
        ]
        vectors = jnp.concatenate(pooled, axis=-1)
        for n, (size, activation) in enumerate(arch.embed_dense):
            dense = Dense((size,), (None, None), arch.dense_init_scale, x.dtype, name=f"dense_{n}")
            vectors = _ACTIVATIONS[activation](dense(vectors))
        return (unit_length(vectors) if arch.embed_normalize else vectors)[..., : arch.embed_size]
