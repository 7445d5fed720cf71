"""ModernBERT: the architecture of `pretrain:modern`, with fused projections."""

from collections.abc import Mapping
from typing import Any, ClassVar

from bert_jax.checkpoints.families.family import (
    TASK_CLASSES,
    Family,
    Heads,
    TheirConfig,
    join_fused,
    split_fused,
)
from bert_jax.checkpoints.weight_files import Weights as Tensors
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.tokenization import Tokenizer

_BIASES = ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias")
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


class ModernBert(Family):
    model_type, name, prefix = "modernbert", "ModernBert", "model"
    config_keys: ClassVar = {
        "num_layers": "num_hidden_layers",
        "hidden_size": "hidden_size",
        "num_heads": "num_attention_heads",
        "intermediate_size": "intermediate_size",
        "vocab_size": "vocab_size",
        "max_positions": "max_position_embeddings",
        "activation": "hidden_activation",
        "layer_norm_epsilon": "norm_eps",
        "pooling": "classifier_pooling",
        "bias": "attention_bias",
        "dropout": "mlp_dropout",
        "attention_dropout": "attention_dropout",
        "init_scale": "initializer_range",
    }
    fixed: ClassVar = {
        "positions": "rotary",
        "pre_norm": True,
        "gated_mlp": True,
        "num_segments": 0,
        "pooler": "normed",
    }
    followed: ClassVar = frozenset(
        {
            *_BIASES,
            *("classifier_activation", "head_dim"),
            *("global_attn_every_n_layers", "layer_types", "local_attention", "sliding_window"),
            *("global_rope_theta", "local_rope_theta", "rope_parameters", "rope_scaling"),
        }
    )
    defaults: ClassVar = {
        "attention_bias": False,
        "attention_dropout": 0.0,
        "global_attn_every_n_layers": 3,
        "global_rope_theta": 160_000.0,
        "intermediate_size": 1152,
        "local_attention": 128,
        "local_rope_theta": 10_000.0,
        "max_position_embeddings": 8192,
        "mlp_dropout": 0.0,
        "norm_eps": 1e-5,
        "vocab_size": 50_368,
    }
    # Our last layer is the one after the final norm.
    required: ClassVar = {"decoder_bias": True, "tie_last_hidden_states": True}
    harmless: ClassVar = frozenset(
        {
            *("cls_token_id", "deterministic_flash_attn", "embedding_dropout"),
            *("initializer_cutoff_factor", "sparse_pred_ignore_index", "sparse_prediction"),
        }
    )
    modules: ClassVar = {
        "embeddings/tokens": "embeddings.tok_embeddings",
        "embeddings/norm": "embeddings.norm",
        "attention/query": "layers.{}.attn.Wqkv.0",
        "attention/key": "layers.{}.attn.Wqkv.1",
        "attention/value": "layers.{}.attn.Wqkv.2",
        "attention/output": "layers.{}.attn.Wo",
        "attention_norm": "layers.{}.attn_norm",
        "feed_forward/expand": "layers.{}.mlp.Wi.0",
        "feed_forward/gate": "layers.{}.mlp.Wi.1",
        "feed_forward/contract": "layers.{}.mlp.Wo",
        "feed_forward_norm": "layers.{}.mlp_norm",
        "encoder/final_norm": "final_norm",
        "mlm": "decoder",
        "mlm/dense": "head.dense",
        "mlm/norm": "head.norm",
        **dict.fromkeys(TASK_CLASSES, "classifier"),
    }
    classes: ClassVar = {
        (): "Model",
        ("mlm",): "ForMaskedLM",
        **{(head,): name for head, name in TASK_CLASSES.items()},
    }
    tied: ClassVar = {"decoder.weight": "embeddings.tok_embeddings.weight"}

    def model_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        if len({bool(theirs.get(name)) for name in _BIASES}) > 1:
            raise InputError(f"{', '.join(_BIASES)} must be equal.")
        if theirs.get("classifier_activation", "gelu") != theirs.get("hidden_activation", "gelu"):
            raise InputError("classifier_activation and hidden_activation must be equal.")
        head_size = theirs["hidden_size"] // max(1, theirs["num_attention_heads"])
        if theirs.get("head_dim") not in (None, head_size):
            raise InputError(f"head_dim must be hidden_size / num_attention_heads, {head_size}.")
        model = super().model_keys(theirs) | {"rotary_base": _rotary_base(theirs, _GLOBAL)}
        if (every := _global_every(theirs)) == 1:
            return model
        window = theirs.get("sliding_window", theirs["local_attention"] // 2)
        if not isinstance(window, int) or window < 1:
            raise InputError("sliding_window, or half of local_attention, must be 1 or more.")
        return model | {
            "global_every": every,
            "attention_window": window,
            "local_rotary_base": _rotary_base(theirs, _LOCAL),
        }

    def their_config(self, arch: Architecture, tokenizer: Tokenizer) -> TheirConfig:
        config = super().their_config(arch, tokenizer)
        first, last = tokenizer.cls_id, tokenizer.sep_id
        return config | {
            **dict.fromkeys(_BIASES, arch.bias),
            "classifier_activation": config["hidden_activation"],
            "global_attn_every_n_layers": arch.global_every or 1,
            "local_attention": 2 * (arch.attention_window or 64),
            "global_rope_theta": arch.rotary_base,
            "local_rope_theta": arch.local_rotary_base or arch.rotary_base,
            **dict.fromkeys(("bos_token_id", "cls_token_id"), first),
            **dict.fromkeys(("eos_token_id", "sep_token_id"), last),
        }

    def modules_with(self, heads: Heads) -> Mapping[str, str]:
        """Their one `head` is our MLM head's hidden layer or, with a task's head, our pooler."""
        if set(heads).isdisjoint(TASK_CLASSES):
            return self.modules
        others = {ours: theirs for ours, theirs in self.modules.items() if "mlm" not in ours}
        return others | {"pooler/dense": "head.dense", "pooler/norm": "head.norm"}

    def unpack(self, tensors: Tensors, theirs: TheirConfig) -> None:
        split_fused(tensors, "Wqkv", 3)
        split_fused(tensors, "Wi", 2)

    def pack(self, tensors: Tensors, theirs: TheirConfig) -> None:
        join_fused(tensors, "Wqkv", 3)
        join_fused(tensors, "Wi", 2)


def _global_every(theirs: TheirConfig) -> int:
    """The period of the global layers. transformers 5 lists every layer's kind instead."""
    if not (kinds := theirs.get("layer_types")):
        return theirs["global_attn_every_n_layers"]
    every = [*kinds[1:], _GLOBAL].index(_GLOBAL) + 1
    if kinds != [_LOCAL if index % every else _GLOBAL for index in range(len(kinds))]:
        raise InputError("layer_types does not make every n-th layer global, from the first.")
    return every


def _rotary_base(theirs: TheirConfig, kind: str) -> float:
    """The base in layers of one kind. Rotary positions that are scaled in any way are refused."""
    by_kind = theirs.get("rope_parameters") or {}
    if others := sorted(set(by_kind) - {_GLOBAL, _LOCAL}):
        raise InputError(f"rope_parameters has {others[0]}, and not only {_GLOBAL} and {_LOCAL}.")
    # An older config's null stands for the global layers' base.
    base = (kind == _LOCAL and theirs["local_rope_theta"]) or theirs["global_rope_theta"]
    for setting, rotary in (
        ("rope_parameters", by_kind.get(kind) or {}),
        ("rope_scaling", theirs.get("rope_scaling") or {}),
    ):
        for name in ("rope_type", "type"):
            if rotary.get(name, "default") != "default":
                raise InputError(f"in {setting}, {name} is {rotary[name]!r}, not 'default'.")
        base = rotary.get("rope_theta", base)
    return base
