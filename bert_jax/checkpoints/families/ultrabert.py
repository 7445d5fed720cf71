"""UltraBERT: Llama's block with windows, and an MLM head of two hidden layers."""

from typing import Any, ClassVar

from jaxtyping import Array, Float

from bert_jax.checkpoints.families.family import TASK_CLASSES, TheirConfig
from bert_jax.checkpoints.families.llama import LlamaBlock, rotary_base
from bert_jax.config.kinds import COUNT
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.errors import InputError
from bert_jax.model import Architecture, MaskedWordHead
from bert_jax.tokenization import Tokenizer

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"
_BASES = {_GLOBAL: 2_560_000.0, _LOCAL: 10_000.0}


@register("two_layers")
class TwoLayerHead(MaskedWordHead):
    size: int = key(768, COUNT, "Of the MLM head's first hidden layer.")

    def transform(self, x: Float[Array, "b p h"]) -> Float[Array, "b p h"]:
        x = self.activate(self.dense("first", self.size, ("hidden", None))(x), "gelu_tanh")
        return self.activate(
            self.dense("second", self.arch.table_width, (None, "hidden"))(x), "gelu_tanh"
        )


class UltraBert(LlamaBlock):
    model_type, name, prefix = "ultrabert", "Ultrabert", "ultrabert"
    config_keys: ClassVar = LlamaBlock.config_keys | {"pooling": "classifier_pooling"}
    fixed: ClassVar = LlamaBlock.fixed | {"mlm_transform": True, "mlm_head": "two_layers"}
    followed: ClassVar = LlamaBlock.followed | {
        *("attention_windows", "layer_types", "sliding_window", "prediction_head_size")
    }
    defaults: ClassVar = LlamaBlock.defaults | {
        "max_position_embeddings": 32_768,
        "prediction_head_size": 768,
        "sliding_window": 128,
    }
    harmless: ClassVar = LlamaBlock.harmless | {"auto_map"}  # transformers has the class itself.
    modules: ClassVar = LlamaBlock.modules | {
        "mlm": "cls",
        "mlm/first": "head.linear1",
        "mlm/second": "head.linear2",
        **dict.fromkeys(("classifier", "tagger"), "classifier"),
        "span": "qa_outputs",
    }
    classes: ClassVar = {
        (): "Model",
        ("mlm",): "ForMaskedLM",
        **{(head,): name for head, name in TASK_CLASSES.items() if head != "choice"},
    }
    tied: ClassVar = {"cls.weight": "embed_tokens.weight"}

    def without_prefix(self, name: str) -> str:
        """transformers has other names than the released files, and reads both."""
        return super().without_prefix(name).removeprefix("model.").replace("head.decoder", "cls")

    def model_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        return super().model_keys(theirs) | {"two_layers": {"size": theirs["prediction_head_size"]}}

    def rotary_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        """The windows too. A config may list a window and a base for each layer."""
        windows, layers = theirs.get("attention_windows") or (), range(theirs["num_hidden_layers"])
        kinds = theirs.get("layer_types") or [_LOCAL if window else _GLOBAL for window in windows]
        kinds = kinds or [_LOCAL if (index + 1) % 3 else _GLOBAL for index in layers]
        if theirs.get("rope_scaling"):
            raise InputError("rope_scaling is not followed.")
        listed = _BASES | dict(zip(kinds, theirs.get("rope_theta") or (), strict=False))
        stated = theirs.get("rope_parameters") or {}
        bases = {kind: rotary_base(stated.get(kind) or {}, listed[kind]) for kind in _BASES}
        if _LOCAL not in kinds:
            return {"rotary_base": bases[_GLOBAL]}
        keys = {"attention_window": next(filter(None, windows), theirs["sliding_window"])}
        if not (places := [index for index in layers if kinds[index] == _GLOBAL]):
            return keys | {"rotary_base": bases[_LOCAL]}
        first, every = places[0], places[1] - places[0] if places[1:] else None
        every = every or max(first + 1, len(kinds) - first)
        if places != list(layers[first % every :: every]):
            raise InputError("layer_types does not make every n-th layer global.")
        keys |= {"global_every": every, "first_global": first}
        return keys | {"rotary_base": bases[_GLOBAL], "local_rotary_base": bases[_LOCAL]}

    def their_config(self, arch: Architecture, tokenizer: Tokenizer) -> TheirConfig:
        config = super().their_config(arch, tokenizer)
        del config["rope_theta"]
        bases = {_GLOBAL: arch.rotary_base, _LOCAL: arch.local_rotary_base or arch.rotary_base}
        head = dict(arch.mlm_head.arguments if arch.mlm_head else ())
        return config | {
            "layer_types": [
                _LOCAL if arch.window_at(n) else _GLOBAL for n in range(arch.num_layers)
            ],
            "sliding_window": arch.attention_window or 128,
            "rope_parameters": {
                k: {"rope_type": "default", "rope_theta": x} for k, x in bases.items()
            },
            "prediction_head_size": head.get("size", 768),
        }
