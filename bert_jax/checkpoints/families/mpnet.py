"""MPNet: RoBERTa without segments, and with a bias on attention by the distance between tokens."""

from typing import ClassVar

import tokenizers
from tokenizers import processors

from bert_jax.checkpoints.families.family import TheirConfig
from bert_jax.checkpoints.families.roberta import Roberta
from bert_jax.checkpoints.released_tokenizer import classes

_LAYER = "encoder.layer.{}.attention"


class MpNet(Roberta):
    model_type, name, prefix = "mpnet", "MPNet", "mpnet"
    config_keys: ClassVar = {k: v for k, v in Roberta.config_keys.items() if k != "num_segments"}
    fixed: ClassVar = {"positions": "relative_bias", "num_segments": 0}
    defaults: ClassVar = Roberta.defaults | {"vocab_size": 30_527}
    required: ClassVar = {"hidden_act": "gelu", "relative_attention_num_buckets": 32}
    modules: ClassVar = Roberta.modules | {
        "encoder/positions": "encoder.relative_attention_bias",
        **{f"attention/{x}": f"{_LAYER}.attn.{x[0]}" for x in ("query", "key", "value", "output")},
        "attention_norm": f"{_LAYER}.LayerNorm",
    }

    def pad_token_id(self, theirs: TheirConfig) -> int:
        return 1  # Their code assumes it, whatever the config says.


@classes.register_class("MPNet", model_type="mpnet")
class MpNetTokenizer(classes.Bert):
    """BERT's word pieces, with RoBERTa's special tokens."""

    defaults: ClassVar = classes.ROBERTA_TOKENS | {"unk_token": "[UNK]", "do_lower_case": True}

    def post_processor(self, backend: tokenizers.Tokenizer) -> processors.PostProcessor:
        sep, cls = ((self._token(x), self._id_of(x, backend)) for x in ("sep_token", "cls_token"))
        return processors.RobertaProcessing(sep, cls, add_prefix_space=False)
