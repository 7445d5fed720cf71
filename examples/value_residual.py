"""A new stack: a value residual (Zhou et al., 2024, arXiv:2410.17897), with skips between layers.

Every layer mixes the first layer's values into its own. As in a U-Net, each layer of the upper half
also gets the input of its mirror image in the lower half, times a learned weight.

    bert-jax pretrain --config=value_residual.py --config.data.path=CORPUS --workdir=RUN
"""

from flax import linen as nn
from ml_collections import ConfigDict

from bert_jax.config import FRACTION, Scope
from bert_jax.configs import pretrain
from bert_jax.model import Context, EncoderOutput, Heads, Hidden, Probabilities, declared
from bert_jax.parts import Attention, Encoder, key, register


@register("value_residual")
class ValueResidual(Attention):
    start: float = key(0.5, FRACTION, "The first layer's share at step 0.", scope=Scope.RUN)

    def attend(self, x: Hidden, context: Context) -> tuple[Heads, Probabilities]:
        query, keys, value = (self.project(name, x) for name in ("query", "key", "value"))
        if self.index == 0:
            context.shared["first_value"] = value  # Every later layer finds it there.
        else:
            share = self.param("share", nn.initializers.constant(self.start), ()).astype(self.dtype)
            value = (1 - share) * value + share * context.shared["first_value"]
        return self.mix_values(query, keys, value, context)


@register("mirrored_skips")
class MirroredSkips(Encoder):
    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> EncoderOutput:
        layers, attentions, count = [x], [], self.arch.num_layers
        for index in range(count):
            if (mirror := count - 1 - index) < index:
                # With its layer's depth, the weight follows optimizer.layer_decay.
                zero = declared(nn.initializers.zeros, (), decay=False, depth=index + 1)
                x += self.param(f"skip_{index}", zero, ()).astype(self.dtype) * layers[mirror]
            x, probabilities = self.run_layer(index, x, context)
            layers.append(x)
            attentions.append(probabilities)
        return layers, attentions


def get_config(variant: str = "demo") -> ConfigDict:
    config = pretrain.get_config(variant)
    config.model.attention, config.model.encoder = "value_residual", "mirrored_skips"
    return config
