"""The first GPT: left to right, with fused projections that are stored as [in, out]."""

from typing import ClassVar

from bert_jax.checkpoints.families.family import Family, Heads, TheirConfig, join_fused, split_fused
from bert_jax.checkpoints.weight_files import Weights as Tensors


class Gpt(Family):
    model_type, name, prefix = "openai-gpt", "OpenAIGPT", "transformer"
    config_keys: ClassVar = {
        "num_layers": "n_layer",
        "hidden_size": "n_embd",
        "num_heads": "n_head",
        "vocab_size": "vocab_size",
        "max_positions": "n_positions",
        "activation": "afn",
        "layer_norm_epsilon": "layer_norm_epsilon",
        "dropout": "resid_pdrop",
        "attention_dropout": "attn_pdrop",
        "init_scale": "initializer_range",
    }
    activations: ClassVar = {"gelu_tanh": ("gelu",), "relu": ("relu",)}
    fixed: ClassVar = {
        "direction": "left_to_right",
        "num_segments": 0,
        "embedding_norm": False,
        "pooler": "none",
        "mlm_transform": False,
        "output_bias": False,
        "activation": "gelu_tanh",
        "layer_norm_epsilon": 1e-5,
    }
    followed: ClassVar = frozenset({"pad_token_id"})
    aliases: ClassVar = {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    }
    defaults: ClassVar = {"vocab_size": 40_478}
    harmless: ClassVar = frozenset(
        {
            *("embd_pdrop", "is_causal"),  # Its attention is causal whatever this says.
            # These describe a multiple-choice head, which is dropped.
            *("summary_activation", "summary_first_dropout", "summary_last_dropout"),
            *("summary_proj_to_labels", "summary_type", "summary_use_proj"),
        }
    )
    modules: ClassVar = {
        "embeddings/tokens": "tokens_embed",
        "embeddings/positions": "positions_embed",
        "attention/query": "h.{}.attn.c_attn.0",
        "attention/key": "h.{}.attn.c_attn.1",
        "attention/value": "h.{}.attn.c_attn.2",
        "attention/output": "h.{}.attn.c_proj",
        "attention_norm": "h.{}.ln_1",
        "feed_forward/expand": "h.{}.mlp.c_fc",
        "feed_forward/contract": "h.{}.mlp.c_proj",
        "feed_forward_norm": "h.{}.ln_2",
        "classifier": "score",
    }
    classes: ClassVar = {("mlm",): "LMHeadModel", ("classifier",): "ForSequenceClassification"}
    tied: ClassVar = {"lm_head.weight": "tokens_embed.weight"}
    transposed: ClassVar = ("h.",)

    def padding_id(self, theirs: TheirConfig, heads: Heads) -> int | None:
        """Its classifier reads the last token that is not this one."""
        return theirs.get("pad_token_id") if "classifier" in heads else None

    def unpack(self, tensors: Tensors, theirs: TheirConfig) -> None:
        for name in [name for name in tensors if name.endswith(".attn.bias")]:
            del tensors[name]  # the causal mask
        _transpose_kernels(tensors)
        split_fused(tensors, "c_attn", 3)

    def pack(self, tensors: Tensors, theirs: TheirConfig) -> None:
        join_fused(tensors, "c_attn", 3)
        _transpose_kernels(tensors)


def _transpose_kernels(tensors: Tensors) -> None:
    tensors.update(
        {name: tensor.T for name, tensor in tensors.items() if name.startswith(Gpt.transposed)}
    )
