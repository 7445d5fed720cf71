"""ALBERT: narrow tables, and one layer's weights for all the layers."""

from typing import Any, ClassVar

import tokenizers
from tokenizers import normalizers, processors

from bert_jax.checkpoints.families.bert import BertFamily
from bert_jax.checkpoints.families.family import TheirConfig
from bert_jax.checkpoints.released_tokenizer import classes
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.tokenization import Tokenizer

_LAYER = "encoder.albert_layer_groups.{}.albert_layers.0"


class Albert(BertFamily):
    model_type, name, prefix = "albert", "Albert", "albert"
    followed: ClassVar = frozenset({"embedding_size", "num_hidden_groups"})
    defaults: ClassVar = {
        "attention_probs_dropout_prob": 0.0,
        "embedding_size": 128,
        "hidden_act": "gelu_new",
        "hidden_dropout_prob": 0.0,
        "intermediate_size": 16_384,
        "num_hidden_groups": 1,
        "vocab_size": 30_000,
    }
    required: ClassVar = {"inner_group_num": 1, "position_embedding_type": "absolute"}
    harmless: ClassVar = frozenset({"classifier_dropout_prob"})
    modules: ClassVar = BertFamily.modules | {
        "embeddings/projection": "encoder.embedding_hidden_mapping_in",
        **{f"attention/{x}": f"{_LAYER}.attention.{x}" for x in ("query", "key", "value")},
        "attention/output": f"{_LAYER}.attention.dense",
        "attention_norm": f"{_LAYER}.attention.LayerNorm",
        "feed_forward/expand": f"{_LAYER}.ffn",
        "feed_forward/contract": f"{_LAYER}.ffn_output",
        "feed_forward_norm": f"{_LAYER}.full_layer_layer_norm",
        "pooler/dense": "pooler",
        "mlm": "predictions",
        "mlm/dense": "predictions.dense",
        "mlm/norm": "predictions.LayerNorm",
        "nsp": "sop_classifier.classifier",
    }
    classes: ClassVar = {k: v for k, v in BertFamily.classes.items() if k != ("nsp",)}
    tied: ClassVar = {
        "predictions.decoder.weight": "embeddings.word_embeddings.weight",
        "predictions.decoder.bias": "predictions.bias",
    }

    def model_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        if theirs["embedding_size"] == theirs["hidden_size"]:  # We would have no projection.
            raise InputError("embedding_size must differ from hidden_size.")
        groups, width = theirs["num_hidden_groups"], theirs["embedding_size"]
        return super().model_keys(theirs) | {"embedding_size": width, "layer_groups": groups}

    def their_config(self, arch: Architecture, tokenizer: Tokenizer) -> TheirConfig:
        return super().their_config(arch, tokenizer) | {
            "embedding_size": arch.table_width,
            "num_hidden_groups": arch.layer_groups or arch.num_layers,
        }


@classes.register_class("Albert", model_type="albert")
class AlbertTokenizer(classes.Unigram):
    defaults: ClassVar = {
        **dict.fromkeys(("bos_token", "cls_token"), "[CLS]"),
        **dict.fromkeys(("eos_token", "sep_token"), "[SEP]"),
        **{"pad_token": "<pad>", "unk_token": "<unk>", "mask_token": "[MASK]"},
        **{"do_lower_case": True, "keep_accents": False, "add_prefix_space": True},
    }
    vocab_files = ("spiece.model",)

    def normalizer(self, rules: bytes) -> normalizers.Normalizer:
        steps: list[Any] = [normalizers.Replace("``", '"'), normalizers.Replace("''", '"')]
        steps += [normalizers.NFKD(), normalizers.StripAccents()] * (
            not self.settings["keep_accents"]
        )
        steps += [normalizers.Lowercase()] * bool(self.settings["do_lower_case"])
        return normalizers.Sequence(steps + ([normalizers.Precompiled(rules)] if rules else []))

    def post_processor(self, backend: tokenizers.Tokenizer) -> processors.PostProcessor:
        return self.as_in_bert(backend)
