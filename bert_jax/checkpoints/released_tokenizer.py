"""Tokenizers in Hugging Face's files, read and written."""

import dataclasses
import json
import logging
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.errors import InputError
from bert_jax.tokenization import SentencePiece, Tokenizer, WordPiece

log = logging.getLogger(__name__)

_SETTINGS = "tokenizer_config.json"
_PIPELINE = "tokenizer.json"
_VOCAB = "vocab.txt"
_SENTENCEPIECE = "bert_jax_sentencepiece.model"  # a name that transformers leaves alone
_ROLES = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer")


def read_tokenizer(folder: ModelFolder) -> Tokenizer:
    if path := folder.file(_SENTENCEPIECE):
        return SentencePiece.from_model_file(path)
    settings, pipeline = folder.json(_SETTINGS) or {}, folder.json(_PIPELINE) or {}
    kind = str(settings.get("tokenizer_class") or "BertTokenizer").removesuffix("Fast")
    if kind not in (*_WORDPIECE_CLASSES, *_GENERIC_CLASSES):
        raise InputError(f"{folder.name} uses {kind}, which is not BERT's WordPiece tokenizer.")
    normalizer = pipeline.get("normalizer") or {}
    lowercase = settings.get("do_lower_case", normalizer.get("lowercase"))
    accents = settings.get("strip_accents", normalizer.get("strip_accents"))
    chinese = settings.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True))
    if kind not in _GENERIC_CLASSES and (path := folder.file(_VOCAB)):
        tokenizer = WordPiece.from_vocab_file(path, lowercase, accents, chinese)
    else:
        vocab = _vocab_of(pipeline, folder)
        tokenizer = WordPiece(
            vocab, bool(lowercase), bool(lowercase if accents is None else accents), chinese
        )
    added = [token["content"] for token in pipeline.get("added_tokens", [])]
    if unknown := sorted(
        {*added, *(folder.json("added_tokens.json") or {})} - set(tokenizer.vocab)
    ):
        log.warning(
            "%s: its added tokens, such as %s, are read as ordinary text.", folder.name, unknown[:3]
        )
    return tokenizer


def tokenizer_files(tokenizer: Tokenizer, max_length: int) -> dict[str, bytes]:
    """What `AutoTokenizer` and `read_tokenizer` need, by file name."""
    settings: dict[str, Any] = {"model_max_length": max_length}
    settings |= {
        role: tokenizer.vocab[i] for role, i in zip(_ROLES, tokenizer.special_ids, strict=True)
    }
    if isinstance(tokenizer, SentencePiece):
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
        contents = {
            _SENTENCEPIECE: tokenizer.model,
            _PIPELINE: _unigram(tokenizer).to_str().encode(),
        }
    else:
        assert isinstance(tokenizer, WordPiece)
        settings["tokenizer_class"] = "BertTokenizer"
        settings["do_lower_case"] = tokenizer.lowercase
        settings["strip_accents"] = tokenizer.strip_accents
        settings["tokenize_chinese_chars"] = tokenizer.split_chinese
        contents = {_VOCAB: "".join(f"{token}\n" for token in tokenizer.vocab).encode()}
    return contents | {_SETTINGS: json.dumps(settings, indent=2).encode()}


def _vocab_of(pipeline: dict[str, Any], folder: ModelFolder) -> list[str]:
    if not pipeline:
        folder.file("config.json")  # On the hub, this tells a wrong name from a missing file.
        raise InputError(f"{folder.name} has no tokenizer: neither {_VOCAB} nor {_PIPELINE}.")
    stages = [(pipeline.get(stage) or {}).get("type") for stage in ("normalizer", "pre_tokenizer")]
    model = pipeline.get("model") or {}
    if (
        stages != ["BertNormalizer", "BertPreTokenizer"]
        or model.get("continuing_subword_prefix") != "##"
    ):
        raise InputError(f"{folder.name}: {_PIPELINE} is not BERT's WordPiece tokenizer.")
    by_id = {index: token for token, index in model["vocab"].items()}
    if not by_id or not set(by_id) <= set(range(2 * len(by_id))):
        raise InputError(f"{folder.name}: the ids in {_PIPELINE} do not count up from 0.")
    # A token that was listed twice leaves a gap.
    return [by_id.get(index, f"[unused{10**6 + index}]") for index in range(max(by_id) + 1)]


def _unigram(tokenizer: SentencePiece) -> tokenizers.Tokenizer:
    """The same tokenizer on the library that transformers runs."""
    trainer, normalizer = tokenizer.proto.trainer_spec, tokenizer.proto.normalizer_spec
    needs = {
        "be a unigram model": trainer.model_type == trainer.UNIGRAM,
        "do without byte fallback": not trainer.byte_fallback,
        "mark the start of each word": normalizer.add_dummy_prefix
        and normalizer.remove_extra_whitespaces
        and trainer.split_by_whitespace
        and not trainer.treat_whitespace_as_suffix,
        "have no user-defined pieces": all(
            p.type != p.USER_DEFINED for p in tokenizer.proto.pieces
        ),
    }
    if unmet := [need for need, met in needs.items() if not met]:
        raise InputError(
            f"Cannot export: for transformers, the SentencePiece model must {unmet[0]}."
        )
    scores = [piece.score for piece in tokenizer.proto.pieces]
    scores += [0.0] * (tokenizer.vocab_size - len(scores))
    pipeline = tokenizers.Tokenizer(
        models.Unigram(list(zip(tokenizer.vocab, scores, strict=True)), tokenizer.unk_id)
    )
    rules = normalizer.precompiled_charsmap
    pipeline.normalizer = normalizers.Sequence(
        [
            *([normalizers.Precompiled(rules)] if rules else []),
            normalizers.Replace(tokenizers.Regex(r"\A +| +\z| +(?= )"), ""),
        ]
    )
    pipeline.pre_tokenizer, pipeline.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    pipeline.add_special_tokens([tokenizer.vocab[index] for index in tokenizer.special_ids])
    pipeline.post_processor = _post_processor(tokenizer)
    return pipeline


def _post_processor(tokenizer: Tokenizer) -> processors.TemplateProcessing:
    ids = dataclasses.astuple(tokenizer.template)
    prefix, separator, suffix = ([tokenizer.vocab[index] for index in part] for part in ids)
    return processors.TemplateProcessing(
        single=[*prefix, "$A", *suffix],
        pair=[*prefix, "$A", *separator, "$B:1", *(f"{token}:1" for token in suffix)],
        special_tokens=[(tokenizer.vocab[index], index) for index in sorted(set().union(*ids))],
    )
