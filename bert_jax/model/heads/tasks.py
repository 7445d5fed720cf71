"""The heads that fine-tuning adds."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from bert_jax.model.head import Encoded, Head, LinearHead, register_head
from bert_jax.model.pooling import pool, unit_length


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
    """One vector for each example, as `embed` returns it. It has no weights."""

    per_example = True

    def read(self, encoded: Encoded) -> Float[Array, "b *e h"]:
        x, inputs = encoded.features.astype(jnp.float32), encoded.inputs
        vectors = pool(x, inputs.mask, inputs.cls_positions, self.arch.sentence_pooling())
        return unit_length(vectors) if self.arch.embed_normalize else vectors
