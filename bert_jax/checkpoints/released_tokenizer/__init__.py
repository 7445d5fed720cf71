"""Reading and writing Hugging Face's tokenizer files."""

import dataclasses
import json
import math
from typing import Any

import tokenizers
from tokenizers import normalizers

from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.checkpoints.released_tokenizer.added_tokens import add_tokens
from bert_jax.checkpoints.released_tokenizer.classes import (
    IGNORE_THEIR_CLASS,
    PIPELINE,
    Generic,
    choose_class,
    processor_for,
)
from bert_jax.checkpoints.released_tokenizer.settings import (
    FILE,
    Settings,
    content_of,
    read_settings,
    special_tokens,
)
from bert_jax.checkpoints.sentence_model.modules import read_encoder
from bert_jax.errors import BertJaxError, InputError
from bert_jax.tokenization import Pipeline, SentencePiece, Tokenizer, WordPiece
from bert_jax.tokenization.pipeline import template_of
from bert_jax.tokenization.tokenizer import ROLES

_SENTENCEPIECE = "bert_jax_sentencepiece.model"  # a name that transformers leaves alone


def read_tokenizer(folder: ModelFolder) -> Tokenizer:
    """Returns the tokenizer that transformers, or sentence-transformers, makes of the folder."""
    encoder = read_encoder(folder)
    settings = read_settings(encoder.folder, encoder.tokenizer_settings)
    config = encoder.folder.json("config.json") or {}
    try:
        return _build(choose_class(encoder.folder, settings, config), config, encoder.lowercases)
    except Exception as error:  # The tokenizers library raises nothing more specific.
        if isinstance(error, BertJaxError) and not isinstance(error, InputError):
            raise
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"The tokenizer of {encoder.folder.name}: {reason}.") from None


def read_pipeline(pipeline: dict[str, Any], settings: Settings, source: str) -> Pipeline:
    try:
        return Pipeline(pipeline, _roles(settings))
    except InputError as error:
        raise InputError(f"{source}: {error}.") from None


def stated_length(folder: ModelFolder) -> float:
    """Returns the length to which transformers cuts a text when asked to. It may be infinite."""
    settings = folder.json(FILE) or {}
    return settings.get("model_max_length", settings.get("max_len")) or math.inf


def named_tokens(folder: ModelFolder) -> set[str]:
    """Returns the special tokens that the folder's settings or its tokenizer's class name."""
    stated = choose_class(folder, read_settings(folder), folder.json("config.json") or {})
    return set(map(content_of, special_tokens(stated.settings)))


def tokenizer_files(
    tokenizer: Tokenizer, max_length: int, has_segments: bool, model_type: str
) -> dict[str, bytes]:
    """Returns the contents of the files that `AutoTokenizer` and `read_tokenizer` need."""
    settings: Settings = {"model_max_length": max_length, **tokenizer.roles}
    inputs = ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"]
    if isinstance(tokenizer, WordPiece) and model_type not in IGNORE_THEIR_CLASS:
        settings["tokenizer_class"] = "BertTokenizer"
        settings["do_lower_case"] = tokenizer.lowercase
        settings["strip_accents"] = tokenizer.strip_accents
        settings["tokenize_chinese_chars"] = tokenizer.split_chinese
        contents = {"vocab.txt": "".join(f"{token}\n" for token in tokenizer.vocab).encode()}
    else:
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        contents = {PIPELINE: tokenizer.as_pipeline().to_str().encode()}
    if isinstance(tokenizer, SentencePiece):
        contents[_SENTENCEPIECE] = tokenizer.model
    for index in set(tokenizer.template.suffix[-1:]) - set(tokenizer.special_ids):
        settings["eos_token"] = tokenizer.vocab[index]
    if tokenizer.template.cuts_start:
        settings["truncation_side"] = "left"
    settings["model_input_names"] = inputs
    return contents | {FILE: json.dumps(settings, indent=2).encode()}


def _build(stated: Generic, config: dict[str, Any], lowercases: bool) -> Tokenizer:
    backend, settings = stated.build(), stated.settings
    if lowercases:
        _lowercase_first(backend)
    add_tokens(backend, stated, config.get("vocab_size") or math.inf)
    backend.post_processor = stated.post_processor(backend)
    backend.no_padding()
    backend.no_truncation()
    gives_segments = "token_type_ids" in (settings.get("model_input_names") or ())
    template = template_of(backend)
    if config.get("type_vocab_size", 0) > 1 and template.b_segment and not gives_segments:
        backend.post_processor = processor_for(dataclasses.replace(template, b_segment=0), backend)
    stored_side = (stated.definition.get("truncation") or {}).get("direction", "right").lower()
    cuts_start = settings.get("truncation_side", stored_side) == "left"
    pipeline = Pipeline(json.loads(backend.to_str()), _roles(settings), cuts_start)
    if settings.get("split_special_tokens") and pipeline.markers:
        raise InputError(
            f"split_special_tokens is true, which would split {pipeline.markers[0]!r} in a text. "
            "That is not followed"
        )
    if path := stated.folder.file(_SENTENCEPIECE):  # It counts unless the export has been edited.
        original = SentencePiece.from_model_file(path)
        return original if Pipeline.extending(original, ()) == pipeline else pipeline
    return WordPiece.equal_to(pipeline) or pipeline


def _roles(settings: Settings) -> dict[str, str]:
    return {role: content_of(settings[role]) for role in ROLES if settings.get(role)}


def _lowercase_first(backend: tokenizers.Tokenizer) -> None:
    if isinstance(normalizer := backend.normalizer, normalizers.BertNormalizer):
        if normalizer.strip_accents is None:  # It would follow the new casing.
            normalizer.strip_accents = normalizer.lowercase
        normalizer.lowercase = True
    else:
        steps = [normalizers.Lowercase(), *[normalizer] * (normalizer is not None)]
        backend.normalizer = normalizers.Sequence(steps)
