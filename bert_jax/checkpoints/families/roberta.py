"""RoBERTa and XLM-R: BERT whose positions start after the padding token's id."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from bert_jax.checkpoints.families.bert import BertFamily
from bert_jax.checkpoints.families.family import Heads, TheirConfig
from bert_jax.checkpoints.weight_files import Weights as Tensors
from bert_jax.model import Architecture
from bert_jax.tokenization import Pipeline, Tokenizer

_POSITIONS = "embeddings.position_embeddings.weight"


class Roberta(BertFamily):
    model_type, name, prefix = "roberta", "Roberta", "roberta"
    algorithm = "BPE"  # of its tokenizer
    followed: ClassVar = frozenset({"pad_token_id"})
    defaults: ClassVar = BertFamily.defaults | {"vocab_size": 50_265}
    # Its MLM head always uses GELU.
    required: ClassVar = BertFamily.required | {"hidden_act": "gelu"}
    modules: ClassVar = {k: v for k, v in BertFamily.modules.items() if k != "nsp"} | {
        "mlm": "lm_head",
        "mlm/dense": "lm_head.dense",
        "mlm/norm": "lm_head.layer_norm",
    }
    classes: ClassVar = {k: v for k, v in BertFamily.classes.items() if "nsp" not in k}
    tied: ClassVar = {
        "lm_head.decoder.weight": "embeddings.word_embeddings.weight",
        "lm_head.decoder.bias": "lm_head.bias",
    }

    def model_keys(self, theirs: TheirConfig) -> dict[str, Any]:
        rows = theirs.get("max_position_embeddings", 512)
        return super().model_keys(theirs) | {"max_positions": rows - self._first_position(theirs)}

    def their_config(self, arch: Architecture, tokenizer: Tokenizer) -> TheirConfig:
        config = super().their_config(arch, tokenizer)
        config["max_position_embeddings"] += self._first_position(config)
        return config | {"bos_token_id": tokenizer.cls_id, "eos_token_id": tokenizer.sep_id}

    def suits(self, arch: Architecture, tokenizer: Tokenizer) -> bool:
        is_usual = isinstance(tokenizer, Pipeline) and tokenizer.algorithm == self.algorithm
        return is_usual and arch.num_segments == 1

    def modules_with(self, heads: Heads) -> Mapping[str, str]:
        for_classifier = {"pooler/dense": "classifier.dense", "classifier": "classifier.out_proj"}
        return self.modules | (for_classifier if "classifier" in heads else {})

    def padding_id(self, theirs: TheirConfig, heads: Heads) -> int | None:
        return self.pad_token_id(theirs)  # It counts positions over the other tokens.

    def pad_token_id(self, theirs: TheirConfig) -> int:
        return theirs.get("pad_token_id", 1)

    def _first_position(self, theirs: TheirConfig) -> int:
        return self.pad_token_id(theirs) + 1

    def unpack(self, tensors: Tensors, theirs: TheirConfig) -> None:
        if _POSITIONS in tensors:
            tensors[_POSITIONS] = tensors[_POSITIONS][self._first_position(theirs) :]

    def pack(self, tensors: Tensors, theirs: TheirConfig) -> None:
        tensors[_POSITIONS] = np.pad(
            tensors[_POSITIONS], ((self._first_position(theirs), 0), (0, 0))
        )


class XlmRoberta(Roberta):
    model_type, name, algorithm = "xlm-roberta", "XLMRoberta", "Unigram"
    defaults: ClassVar = BertFamily.defaults
