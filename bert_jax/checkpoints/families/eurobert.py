"""EuroBERT: Llama's block without the causal mask."""

from typing import Any, ClassVar

from bert_jax.checkpoints.families.family import TASK_CLASSES, TheirConfig
from bert_jax.checkpoints.families.llama import LlamaBlock
from bert_jax.model import Architecture
from bert_jax.tokenization import Tokenizer

_POOLINGS = {"bos": "cls", "mean": "mean", "late": "late"}


class EuroBert(LlamaBlock):
    model_type, name = "eurobert", "EuroBert"
    fixed: ClassVar = LlamaBlock.fixed | {"pooler": "gelu", "pooler_bias": True}
    followed: ClassVar = LlamaBlock.followed | {"classifier_pooling"}
    defaults: ClassVar = LlamaBlock.defaults | {
        "classifier_pooling": "late",
        "intermediate_size": 3_072,
        "max_position_embeddings": 8_192,
        "rms_norm_eps": 1e-5,
        "vocab_size": 128_256,
    }
    # transformers has the class itself, so it needs none of the code that `auto_map` names.
    harmless: ClassVar = LlamaBlock.harmless | {"mask_token_id", "auto_map"}
    modules: ClassVar = LlamaBlock.modules | {
        "pooler/dense": "dense",
        **dict.fromkeys(("classifier", "tagger"), "classifier"),
    }
    classes: ClassVar = {
        (): "Model",
        ("mlm",): "ForMaskedLM",
        **{(head,): TASK_CLASSES[head] for head in ("classifier", "tagger")},
    }

    def model_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        pooling = theirs["classifier_pooling"]
        return super().model_keys(theirs) | {"pooling": _POOLINGS.get(pooling, pooling)}

    def their_config(self, arch: Architecture, tokenizer: Tokenizer) -> TheirConfig:
        pooling = next((name for name, ours in _POOLINGS.items() if ours == arch.pooling), "late")
        return super().their_config(arch, tokenizer) | {"classifier_pooling": pooling}
