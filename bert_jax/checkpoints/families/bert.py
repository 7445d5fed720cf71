"""BERT, which our own defaults describe."""

from typing import ClassVar

from bert_jax.checkpoints.families.family import TASK_CLASSES, Family, TheirConfig
from bert_jax.model import Architecture
from bert_jax.tokenization import Tokenizer


class BertFamily(Family):
    model_type, name, prefix = "bert", "Bert", "bert"
    config_keys: ClassVar = {
        "num_layers": "num_hidden_layers",
        "hidden_size": "hidden_size",
        "num_heads": "num_attention_heads",
        "intermediate_size": "intermediate_size",
        "vocab_size": "vocab_size",
        "max_positions": "max_position_embeddings",
        "num_segments": "type_vocab_size",
        "activation": "hidden_act",
        "layer_norm_epsilon": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
        "init_scale": "initializer_range",
    }
    defaults: ClassVar = {"intermediate_size": 3072}
    required: ClassVar = {
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "add_cross_attention": False,
    }
    harmless: ClassVar = frozenset({"embedding_size"})  # It only turns a check off.
    modules: ClassVar = {
        "embeddings/tokens": "embeddings.word_embeddings",
        "embeddings/positions": "embeddings.position_embeddings",
        "embeddings/segments": "embeddings.token_type_embeddings",
        "embeddings/norm": "embeddings.LayerNorm",
        "attention/query": "encoder.layer.{}.attention.self.query",
        "attention/key": "encoder.layer.{}.attention.self.key",
        "attention/value": "encoder.layer.{}.attention.self.value",
        "attention/output": "encoder.layer.{}.attention.output.dense",
        "attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
        "feed_forward/expand": "encoder.layer.{}.intermediate.dense",
        "feed_forward/contract": "encoder.layer.{}.output.dense",
        "feed_forward_norm": "encoder.layer.{}.output.LayerNorm",
        "pooler/dense": "pooler.dense",
        "mlm": "cls.predictions",
        "mlm/dense": "cls.predictions.transform.dense",
        "mlm/norm": "cls.predictions.transform.LayerNorm",
        "nsp": "cls.seq_relationship",
        **dict.fromkeys(("classifier", "choice", "tagger"), "classifier"),
        "span": "qa_outputs",
    }
    classes: ClassVar = {
        (): "Model",
        ("mlm",): "ForMaskedLM",
        ("nsp",): "ForNextSentencePrediction",
        ("mlm", "nsp"): "ForPreTraining",
        **{(head,): name for head, name in TASK_CLASSES.items()},
    }
    tied: ClassVar = {
        "cls.predictions.decoder.weight": "embeddings.word_embeddings.weight",
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    }

    def their_config(self, arch: Architecture, tokenizer: Tokenizer) -> TheirConfig:
        # transformers' BERT always has a segment table.
        config = super().their_config(arch, tokenizer)
        return config | {"type_vocab_size": max(1, arch.num_segments)}
