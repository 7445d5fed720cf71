"""DeBERTa-v2 and v3: disentangled attention, and in v2 a convolution beside the first layer."""

from typing import Any, ClassVar

import jax.numpy as jnp
import tokenizers
from flax import linen as nn
from tokenizers import Regex, normalizers, pre_tokenizers, processors

from bert_jax.checkpoints.families.bert import BertFamily
from bert_jax.checkpoints.families.family import TheirConfig
from bert_jax.checkpoints.released_tokenizer import classes
from bert_jax.checkpoints.weight_files import Weights as Tensors
from bert_jax.config.kinds import Kind
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Context, Dropout, EncoderLayer, Hidden, Probabilities
from bert_jax.tokenization import Tokenizer

_CONVOLUTION = "encoder.conv.conv.weight"
# The attention of every released model. transformers' defaults are another, which is not read.
_ATTENTION = {
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
}


@register("deberta_v2")
class ConvolvedLayer(EncoderLayer):
    """The first layer's output also gets a convolution of its input, and is normed again."""

    kernel_size: int = key(
        3, Kind("an odd number", int, lambda size: size > 0 and size % 2), "Of the convolution."
    )

    @nn.compact
    def __call__(self, x: Hidden, context: Context) -> tuple[Hidden, Probabilities | None]:
        output, probabilities = super().__call__(x, context)
        if self.index != 0:
            return output, probabilities
        reach, length = self.kernel_size // 2, x.shape[1]
        neighbours = []
        for offset in range(-reach, reach + 1):  # A token sees only those that it may attend to.
            is_seen = jnp.diagonal(context.attention_mask, offset, 1, 2)
            ends = min(max(-offset, 0), length), min(max(offset, 0), length)
            is_seen = jnp.pad(is_seen, [(0, 0), ends])
            neighbours.append(jnp.where(is_seen[..., None], jnp.roll(x, -offset, axis=1), 0))
        windows = jnp.stack(neighbours, axis=-1).reshape(*x.shape[:2], -1)
        convolved = self.dense("convolution", self.arch.hidden_size, (None, "hidden"))(windows)
        dropped = Dropout(self.arch.dropout, name="dropout")(convolved, context.dropout_keys)
        return self.norm("convolution_norm")(output + self.activate(dropped, "gelu")), probabilities


class Deberta(BertFamily):
    model_type, name, prefix = "deberta-v2", "DebertaV2", "deberta"
    fixed: ClassVar = {"positions": "disentangled", "pooler": "gelu"}
    followed: ClassVar = frozenset(
        {
            *_ATTENTION,
            *("pos_att_type", "position_buckets", "max_relative_positions"),
            *("conv_kernel_size", "conv_act", "attention_head_size", "embedding_size"),
        }
    )
    defaults: ClassVar = {
        "intermediate_size": 6_144,
        "layer_norm_eps": 1e-7,
        "max_position_embeddings": 512,
        "type_vocab_size": 0,
        "vocab_size": 128_100,
    }
    required: ClassVar = {"pooler_hidden_act": "gelu", "conv_groups": 1}
    # `legacy` names another MLM head, which is dropped. The weights' shapes say the pooler's size.
    harmless: ClassVar = frozenset(
        {"legacy", "pooler_dropout", "cls_dropout", "pooler_hidden_size"}
    )
    dropped_heads: ClassVar = ("replaced",)
    modules: ClassVar = {k: v for k, v in BertFamily.modules.items() if k != "nsp"} | {
        **{
            f"attention/{x}": f"encoder.layer.{{}}.attention.self.{x}_proj"
            for x in ("query", "key", "value")
        },
        "encoder/positions": "encoder.rel_embeddings",
        "encoder/positions/norm": "encoder.LayerNorm",
        "convolution": "encoder.conv.conv",
        "convolution_norm": "encoder.conv.LayerNorm",
    }
    classes: ClassVar = {k: v for k, v in BertFamily.classes.items() if "nsp" not in k}

    def model_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        kinds = theirs.get("pos_att_type") or ()
        kinds = kinds.lower().replace(" ", "").split("|") if isinstance(kinds, str) else kinds
        size, has_convolution = theirs["hidden_size"], theirs.get("conv_kernel_size", 0) > 0
        needed = _ATTENTION | ({"conv_act": "gelu"} if has_convolution else {})
        sizes = {
            "embedding_size": size,
            "attention_head_size": size // theirs["num_attention_heads"],
        }
        for name, value in (needed | sizes).items():
            if theirs.get(name, sizes.get(name)) != value:
                raise InputError(f"{name} must be {value}, as in the released models.")
        if set(kinds) != {"c2p", "p2c"} or theirs.get("position_buckets", -1) < 1:
            raise InputError("pos_att_type must be p2c|c2p, and position_buckets above 0.")
        reach = theirs.get("max_relative_positions", -1)
        model = super().model_keys(theirs) | {
            "position_buckets": theirs["position_buckets"],
            "position_reach": reach if reach > 0 else theirs["max_position_embeddings"],
        }
        layer = {
            "layer": "deberta_v2",
            "deberta_v2": {"kernel_size": theirs.get("conv_kernel_size")},
        }
        return model | (layer if has_convolution else {})

    def their_config(self, arch: Architecture, tokenizer: Tokenizer) -> TheirConfig:
        size = dict(arch.layer.arguments if arch.layer else ()).get("kernel_size", 3)
        return super().their_config(arch, tokenizer) | {
            **_ATTENTION,
            **({"conv_kernel_size": size, "conv_act": "gelu"} if arch.layer else {}),
            "pos_att_type": ["p2c", "c2p"],
            "position_buckets": arch.buckets,
            "max_relative_positions": arch.reach,
            "type_vocab_size": arch.num_segments,
        }

    def is_in_base_model(self, name: str) -> bool:
        return super().is_in_base_model(name) and not name.startswith("pooler.")

    def unpack(self, tensors: Tensors, theirs: TheirConfig) -> None:
        tensors.pop("embeddings.position_embeddings.weight", None)  # It is released, and unused.
        if (kernel := tensors.get(_CONVOLUTION)) is not None:
            tensors[_CONVOLUTION] = kernel.reshape(len(kernel), -1)

    def pack(self, tensors: Tensors, theirs: TheirConfig) -> None:
        if (kernel := tensors.get(_CONVOLUTION)) is not None:
            tensors[_CONVOLUTION] = kernel.reshape(len(kernel), len(kernel), -1)


@classes.register_class("DebertaV2", model_type="deberta-v2")
class DebertaTokenizer(classes.Unigram):
    defaults: ClassVar = classes.Bert.defaults | {"bos_token": "[CLS]", "eos_token": "[SEP]"}
    vocab_files = ("spm.model",)

    def normalizer(self, rules: bytes) -> normalizers.Normalizer:
        steps: list[Any] = [normalizers.Lowercase()] * bool(self.settings.get("do_lower_case"))
        strip = normalizers.Strip(left=False, right=True)
        if rules:
            steps += [
                normalizers.Precompiled(rules),
                strip,
                normalizers.Replace(Regex(" {2,}"), " "),
            ]
        else:
            spaces = normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " ")
            steps += [spaces, normalizers.NFC(), strip]
        return normalizers.Sequence(steps)

    def build(self) -> tokenizers.Tokenizer:
        scheme = "always" if self.settings.get("add_prefix_space", True) else "first"
        steps = [pre_tokenizers.Punctuation()] * bool(self.settings.get("split_by_punct"))
        backend = self.unigram(scheme)
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [*steps, pre_tokenizers.Metaspace(prepend_scheme=scheme)]
        )
        return backend

    def post_processor(self, backend: tokenizers.Tokenizer) -> processors.PostProcessor:
        return self.as_in_bert(backend)
