"""ELECTRA: embeddings that may be narrower than the encoder, as a generator or a discriminator."""

from collections.abc import Mapping
from typing import Any, ClassVar

from bert_jax.checkpoints.families.bert import BertFamily
from bert_jax.checkpoints.families.family import Heads, TheirConfig
from bert_jax.model import Architecture
from bert_jax.tokenization import Tokenizer


class Electra(BertFamily):
    model_type, name, prefix = "electra", "Electra", "electra"
    fixed: ClassVar = {"pooler": "gelu"}
    followed: ClassVar = frozenset({"embedding_size"})
    defaults: ClassVar = {"intermediate_size": 1024, "embedding_size": 128}
    required: ClassVar = BertFamily.required | {
        "hidden_act": "gelu",  # Some of its heads always use GELU.
        "summary_type": "first",
        "summary_activation": "gelu",
        "summary_use_proj": True,
        "summary_proj_to_labels": False,
    }
    harmless: ClassVar = frozenset({"summary_first_dropout", "summary_last_dropout"})
    modules: ClassVar = {k: v for k, v in BertFamily.modules.items() if k != "nsp"} | {
        "embeddings/projection": "embeddings_project",
        "pooler/dense": "classifier.dense",
        "classifier": "classifier.out_proj",
        "mlm": "generator_lm_head",
        "mlm/dense": "generator_predictions.dense",
        "mlm/norm": "generator_predictions.LayerNorm",
        "replaced/dense": "discriminator_predictions.dense",
        "replaced/logit": "discriminator_predictions.dense_prediction",
    }
    classes: ClassVar = {k: v for k, v in BertFamily.classes.items() if "nsp" not in k} | {
        ("replaced",): "ForPreTraining"
    }
    tied: ClassVar = {"generator_lm_head.weight": "embeddings.word_embeddings.weight"}

    def model_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        return super().model_keys(theirs) | {"embedding_size": theirs["embedding_size"]}

    def their_config(self, arch: Architecture, tokenizer: Tokenizer) -> TheirConfig:
        return super().their_config(arch, tokenizer) | {"embedding_size": arch.table_width}

    def modules_with(self, heads: Heads) -> Mapping[str, str]:
        for_choice = {"pooler/dense": "sequence_summary.summary"}
        return self.modules | (for_choice if "choice" in heads else {})
