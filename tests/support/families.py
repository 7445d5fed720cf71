"""Small random models of each family, made and saved by transformers."""

import json

import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from bert_jax.checkpoints.families import FAMILIES
from tests.support.texts import documents

AWKWARD = [
    "The owl hunts  near Zürich's lighthouse.",
    " Quiet!\tIt's 3,000\u00a0km\naway, cafe\u0301 ",
    "京都へ行きます。Привет, мир! مرحبا بالعالم हिन्दी ภาษาไทย 👩‍👩‍👧 ﬁn",
]
PAIRS = ["It flies at night, and the mice hide from it.", "The keeper watches.", "So it is"]

_USUAL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_USUAL |= {"intermediate_size": 24, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
_ROBERTA = _USUAL | {"type_vocab_size": 1, "max_position_embeddings": 202, "layer_norm_eps": 1e-5}
_SPECIAL = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "cls", "sep")}
DEBERTA = {"relative_attention": True, "share_att_key": True, "position_biased_input": False}
DEBERTA |= {"norm_rel_ebd": "layer_norm", "pos_att_type": "p2c|c2p", "pad_token_id": 1}
DEBERTA |= {"position_buckets": 8, "max_relative_positions": 20}  # The texts are longer.
_LLAMA = {"hidden_size": 16, "num_hidden_layers": 2, "intermediate_size": 24}
_LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
_LLAMA |= {f"{name}_token_id": 1 for name in ("pad", "bos", "eos")}
# The kind of tokenizer, and the config.
SMALL = {
    "roberta": ("bytes", _ROBERTA),
    "xlm-roberta": ("unigram", _ROBERTA),
    "distilbert": (
        "wordpiece",
        {
            "dim": 16,
            "n_layers": 2,
            "n_heads": 2,
            "hidden_dim": 24,
            "dropout": 0,
            "attention_dropout": 0,
        },
    ),
    "electra": ("wordpiece", _USUAL | {"embedding_size": 8}),
    "modernbert": (
        "bytes",
        _USUAL
        | _SPECIAL
        | {
            "num_hidden_layers": 3,
            "global_attn_every_n_layers": 2,
            "local_attention": 8,
            "classifier_pooling": "mean",
        },
    ),
    "mpnet": ("marked pieces", _USUAL | {"max_position_embeddings": 202}),
    "albert": (
        "unigram",
        _USUAL | _SPECIAL | {"embedding_size": 8, "num_hidden_layers": 4, "num_hidden_groups": 2},
    ),
    "deberta-v2": ("unigram", _USUAL | DEBERTA | {"conv_kernel_size": 3, "conv_act": "gelu"}),
    "llama": ("bytes", _LLAMA),
    "eurobert": ("bytes", _LLAMA),
    "ultrabert": (
        "bytes",
        _LLAMA | {"num_hidden_layers": 4, "sliding_window": 4, "prediction_head_size": 12},
    ),
    "openai-gpt": (
        "word ends",
        {
            "n_embd": 16,
            "n_layer": 2,
            "n_head": 2,
            "pad_token_id": 0,
            "resid_pdrop": 0,
            "embd_pdrop": 0,
            "attn_pdrop": 0,
        },
    ),
}
SMALL = {name: small for name, small in SMALL.items() if name in FAMILIES}


def trained_tokenizer(kind):
    """Set up as the released ones of that kind are."""
    specials, quiet = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"], {"show_progress": False}
    roberta = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    if kind == "bytes":
        whole = tokenizers.Tokenizer(models.BPE())
        whole.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        whole.decoder, whole.post_processor = decoders.ByteLevel(), roberta
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        trainer = trainers.BpeTrainer(
            vocab_size=330, special_tokens=specials, initial_alphabet=alphabet, **quiet
        )
    elif kind == "unigram":
        whole = tokenizers.Tokenizer(models.Unigram())
        whole.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        whole.decoder, whole.post_processor = decoders.Metaspace(), roberta
        trainer = trainers.UnigramTrainer(
            vocab_size=70, special_tokens=specials, unk_token="<unk>", **quiet
        )
    else:
        whole = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"))
        whole.normalizer, whole.decoder = normalizers.BertNormalizer(), decoders.BPEDecoder()
        whole.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.BpeTrainer(
            vocab_size=90, special_tokens=["<unk>"], end_of_word_suffix="</w>", **quiet
        )
    whole.train_from_iterator(
        [sentence for document in documents(30) for sentence in document], trainer
    )
    return json.loads(whole.to_str())


def save_small(folder, family, auto_class, **changes):
    if family not in FAMILIES:
        pytest.skip(f"The file of {family} has been deleted.")
    import torch
    import transformers

    from tests.support.texts import WORDS

    kind, config = ("wordpiece", _USUAL) if family == "bert" else SMALL[family]
    if kind == "wordpiece":
        vocab = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "."]
        tokenizer = transformers.BertTokenizer({token: i for i, token in enumerate(vocab)})
    elif kind == "marked pieces":
        vocab = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>", *WORDS, "."]
        tokenizer = transformers.MPNetTokenizer({token: i for i, token in enumerate(vocab)})
    else:
        whole = tokenizers.Tokenizer.from_str(json.dumps(trained_tokenizer(kind)))
        pad = "<unk>" if kind == "word ends" else "<pad>"
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=whole, pad_token=pad)
    tokenizer.save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), **config | changes
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModel{auto_class}").from_config(config)
    for name, weight in model.named_parameters():  # Large, so that any mistake shows.
        weight.data = 0.3 * torch.randn_like(weight) + (
            weight.ndim == 1 and name.endswith("weight")
        )
    model.save_pretrained(folder)
    return folder
