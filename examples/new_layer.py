"""A new sublayer: gated attention (Qiu et al., 2025, arXiv:2505.06708).

A sigmoid gate, computed from the layer's input, scales each head's output.

    bert-jax pretrain --config=new_layer.py --config.data.path=CORPUS --workdir=RUN

`new_layer.py:base` is the same idea in the paper's recipe, for a pod.
"""

from flax import linen as nn
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from bert_jax.config import SWITCH
from bert_jax.configs import pretrain
from bert_jax.model import Context
from bert_jax.parts import Attention, key, register


@register("gated_attention")
class GatedAttention(Attention):
    # The config key model.gated_attention.elementwise. Fine-tuning inherits it with the weights.
    elementwise: bool = key(True, SWITCH, "A gate for each feature, not one for the whole head.")

    def attend(
        self, x: Float[Array, "b s h"], context: Context
    ) -> tuple[Float[Array, "b s n d"], Float[Array, "b n s t"] | None]:
        heads, probabilities = super().attend(x, context)
        features = (self.arch.num_heads, self.arch.head_size if self.elementwise else 1)
        # The axes are all that sharding needs to know about the new kernel.
        gate = self.dense("gate", features, axes=("hidden", "heads", None))
        return heads * nn.sigmoid(gate(x)), probabilities


def get_config(variant: str = "demo") -> ConfigDict:
    config = pretrain.get_config(variant)
    config.model.attention = "gated_attention"
    return config
