"""Llama's block: pre-RMSNorm, SwiGLU, rotary positions, and grouped keys and values.

Llama itself is a decoder. It opens with its causal mask, which `pretrain:bidirectional` drops.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from bert_jax.checkpoints.families.family import TASK_CLASSES, Family, Heads, TheirConfig
from bert_jax.checkpoints.weight_files import Weights as Tensors
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.tokenization import Tokenizer

_SPAN_PREFIX = "transformer."  # Their class for spans has a prefix of its own.


class LlamaBlock(Family):
    """What the families with this block share."""

    prefix = "model"
    config_keys: ClassVar = {
        "num_layers": "num_hidden_layers",
        "hidden_size": "hidden_size",
        "num_heads": "num_attention_heads",
        "num_kv_heads": "num_key_value_heads",
        "intermediate_size": "intermediate_size",
        "vocab_size": "vocab_size",
        "max_positions": "max_position_embeddings",
        "activation": "hidden_act",
        "layer_norm_epsilon": "rms_norm_eps",
        "attention_dropout": "attention_dropout",
        "init_scale": "initializer_range",
        "tied_mlm_head": "tie_word_embeddings",
    }
    fixed: ClassVar = {
        **dict.fromkeys(("pre_norm", "gated_mlp", "output_bias"), True),
        **dict.fromkeys(("bias", "embedding_norm", "mlm_transform"), False),
        "positions": "rotary",
        "norm": "rms",
        "num_segments": 0,
        "pooler": "none",
        "unbiased_heads": ("mlm",),
        "dropout": 0.0,
    }
    followed: ClassVar = frozenset({"head_dim", "rope_parameters", "rope_scaling", "rope_theta"})
    defaults: ClassVar = {
        "attention_dropout": 0.0,
        "hidden_act": "silu",
        "intermediate_size": 11_008,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "vocab_size": 32_000,
    }
    # Our last layer is the one after the final norm.
    required: ClassVar = {
        "attention_bias": False,
        "mlp_bias": False,
        "tie_last_hidden_states": True,
    }
    harmless: ClassVar = frozenset({"pretraining_tp"})
    modules: ClassVar = {
        "embeddings/tokens": "embed_tokens",
        **{
            f"attention/{x}": f"layers.{{}}.self_attn.{x[0]}_proj"
            for x in ("query", "key", "value", "output")
        },
        "attention_norm": "layers.{}.input_layernorm",
        "feed_forward/expand": "layers.{}.mlp.gate_proj",  # the one with the activation
        "feed_forward/gate": "layers.{}.mlp.up_proj",
        "feed_forward/contract": "layers.{}.mlp.down_proj",
        "feed_forward_norm": "layers.{}.post_attention_layernorm",
        "encoder/final_norm": "norm",
        "mlm": "lm_head",
    }
    tied: ClassVar = {"lm_head.weight": "embed_tokens.weight"}

    def model_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        head_size = theirs["hidden_size"] // max(1, theirs["num_attention_heads"])
        if theirs.get("head_dim") not in (None, head_size):
            raise InputError(f"head_dim must be hidden_size / num_attention_heads, {head_size}.")
        return super().model_keys(theirs) | self.rotary_keys(theirs)

    def rotary_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        stated = theirs.get("rope_scaling") or theirs.get("rope_parameters") or {}
        return {"rotary_base": rotary_base(stated, theirs.get("rope_theta", 10_000.0))}

    def their_config(self, arch: Architecture, tokenizer: Tokenizer) -> TheirConfig:
        first, last = (
            ids[0] if ids else None
            for ids in (tokenizer.template.prefix, tokenizer.template.suffix)
        )
        config = {"rope_theta": arch.rotary_base, "bos_token_id": first, "eos_token_id": last}
        return super().their_config(arch, tokenizer) | config


def rotary_base(stated: Mapping[str, Any], default: float) -> float:
    """Rotary positions that are scaled in any way are refused."""
    for name in ("rope_type", "type"):
        if stated.get(name, "default") != "default":
            raise InputError(
                f"its rotary positions have the {name} {stated[name]!r}, not 'default'."
            )
    return stated.get("rope_theta", default)


class Llama(LlamaBlock):
    model_type, name = "llama", "Llama"
    fixed: ClassVar = LlamaBlock.fixed | {
        "pooling": "last",
        "mlm_shift": True,
        "unbiased_heads": ("mlm", "classifier"),
    }
    followed: ClassVar = LlamaBlock.followed | {"is_causal", "pad_token_id"}
    defaults: ClassVar = LlamaBlock.defaults | {"max_position_embeddings": 2_048}
    required: ClassVar = LlamaBlock.required | {"token_classification_bias": True}
    modules: ClassVar = LlamaBlock.modules | {
        **dict.fromkeys(("classifier", "tagger"), "score"),
        "span": "qa_outputs",
    }
    classes: ClassVar = {
        (): "Model",
        ("mlm",): "ForCausalLM",
        **{(head,): name for head, name in TASK_CLASSES.items() if head != "choice"},
    }

    def model_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        direction = "left_to_right" if theirs.get("is_causal", True) else "both"
        return super().model_keys(theirs) | {"direction": direction}

    def their_config(self, arch: Architecture, tokenizer: Tokenizer) -> TheirConfig:
        mask = {"is_causal": False} if arch.direction == "both" else {}
        return super().their_config(arch, tokenizer) | mask

    def padding_id(self, theirs: TheirConfig, heads: Heads) -> int | None:
        """Its classifier reads the last token that is not this one."""
        return theirs.get("pad_token_id") if "classifier" in heads else None

    def without_prefix(self, name: str) -> str:
        return super().without_prefix(name).removeprefix(_SPAN_PREFIX)

    def pack(self, tensors: Tensors, theirs: TheirConfig) -> None:
        if theirs["architectures"] == [self.name + TASK_CLASSES["span"]]:
            for name in list(filter(self.is_in_base_model, tensors)):
                tensors[_SPAN_PREFIX + name] = tensors.pop(name)
