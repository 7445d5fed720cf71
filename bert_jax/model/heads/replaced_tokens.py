"""The head of ELECTRA's discriminator."""

from flax import linen as nn
from jaxtyping import Array, Float

from bert_jax.model.head import Encoded, Head, OutputLayer, register_head


@register_head("replaced")
class ReplacedTokenHead(Head):
    """For each token, the logit that it was replaced."""

    @nn.compact
    def read(self, encoded: Encoded) -> Float[Array, "b s 1"]:
        x = self.dense("dense", self.arch.hidden_size, ("hidden", None))(encoded.sequence)
        return OutputLayer(self.arch, self.dtype, name="logit")(self.activate(x))
