"""Reading and writing Hugging Face's tokenizer files."""

import json
from typing import Any

import tokenizers

from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.errors import InputError
from bert_jax.tokenization import SPECIAL_TOKENS, Pipeline, SentencePiece, Tokenizer, WordPiece
from bert_jax.tokenization.pipeline import vocab_by_id
from bert_jax.tokenization.tokenizer import ROLES

_SETTINGS = "tokenizer_config.json"
_PIPELINE = "tokenizer.json"
_VOCAB = "vocab.txt"
_SENTENCEPIECE = "bert_jax_sentencepiece.model"  # a name that transformers leaves alone
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer")
_UNSUPPORTED_CLASSES = ("BertJapaneseTokenizer", "RoFormerTokenizer")
_TOKEN_LISTS = ("additional_special_tokens", "extra_special_tokens")
_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")  # of an added token


def read_tokenizer(folder: ModelFolder) -> Tokenizer:
    if path := folder.file(_SENTENCEPIECE):
        return SentencePiece.from_model_file(path)
    settings, pipeline = folder.json(_SETTINGS) or {}, folder.json(_PIPELINE) or {}
    stated = settings if settings.get("tokenizer_class") else folder.json("config.json") or {}
    kind = str(stated.get("tokenizer_class") or "BertTokenizer").removesuffix("Fast")
    if kind in _UNSUPPORTED_CLASSES:
        raise InputError(f"{folder.name} has a {kind}, whose way of finding words is not read.")
    vocab_file = folder.file(_VOCAB) if kind in _WORDPIECE_CLASSES else None
    if vocab_file or _is_bert_wordpiece(pipeline, settings):
        plain = _wordpiece(folder, settings, pipeline)
        return _with_added_tokens(plain, folder, settings, pipeline)
    if not pipeline:
        folder.check_exists()
        raise InputError(
            f"{folder.name} has no tokenizer that can be read: neither BERT's {_VOCAB} nor a "
            f"{_PIPELINE}. transformers writes one when it saves a {kind}."
        )
    return read_pipeline(pipeline, settings, f"{folder.name}: {_PIPELINE}")


def read_pipeline(pipeline: dict[str, Any], settings: dict[str, Any], source: str) -> Pipeline:
    named = {role: settings[role] for role in ROLES if settings.get(role)}
    roles = {role: x["content"] if isinstance(x, dict) else x for role, x in named.items()}
    try:
        return Pipeline(pipeline, roles)
    except InputError as error:
        raise InputError(f"{source}: {error}.") from None


def tokenizer_files(
    tokenizer: Tokenizer, max_length: int, has_segments: bool = True
) -> dict[str, bytes]:
    """Returns the contents of the files that `AutoTokenizer` and `read_tokenizer` need."""
    settings: dict[str, Any] = {"model_max_length": max_length, **tokenizer.roles}
    inputs = ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"]
    if isinstance(tokenizer, WordPiece):
        settings["tokenizer_class"] = "BertTokenizer"
        settings["do_lower_case"] = tokenizer.lowercase
        settings["strip_accents"] = tokenizer.strip_accents
        settings["tokenize_chinese_chars"] = tokenizer.split_chinese
        contents = {_VOCAB: "".join(f"{token}\n" for token in tokenizer.vocab).encode()}
    else:
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        contents = {_PIPELINE: tokenizer.as_pipeline().to_str().encode()}
    if isinstance(tokenizer, SentencePiece):
        contents[_SENTENCEPIECE] = tokenizer.model
    settings["model_input_names"] = inputs
    return contents | {_SETTINGS: json.dumps(settings, indent=2).encode()}


def _is_bert_wordpiece(pipeline: dict[str, Any], settings: dict[str, Any]) -> bool:
    """Returns whether a tokenizer.json is BERT's WordPiece, apart from any added tokens."""
    stages = [(pipeline.get(stage) or {}).get("type") for stage in ("normalizer", "pre_tokenizer")]
    model, kind = pipeline.get("model") or {}, str(settings.get("tokenizer_class"))
    has_more = any(
        t["content"] not in model.get("vocab", ()) for t in pipeline.get("added_tokens", [])
    )
    return (
        stages == ["BertNormalizer", "BertPreTokenizer"]
        and model.get("continuing_subword_prefix") == "##"
        and set(SPECIAL_TOKENS) <= set(model.get("vocab", ()))
        and not (has_more and kind.startswith(_GENERIC_CLASSES))
    )


def _wordpiece(
    folder: ModelFolder, settings: dict[str, Any], pipeline: dict[str, Any]
) -> WordPiece:
    normalizer = pipeline.get("normalizer") or {}
    lowercase = settings.get("do_lower_case", normalizer.get("lowercase"))
    accents = settings.get("strip_accents", normalizer.get("strip_accents"))
    chinese = settings.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True))
    is_generic = str(settings.get("tokenizer_class")).startswith(_GENERIC_CLASSES)
    if not is_generic and (path := folder.file(_VOCAB)):
        return WordPiece.from_vocab_file(path, lowercase, accents, chinese)
    try:
        vocab = vocab_by_id(pipeline["model"]["vocab"])
    except InputError as error:
        raise InputError(f"{folder.name}: {_PIPELINE}: {error}.") from None
    accents = lowercase if accents is None else accents
    return WordPiece(vocab, bool(lowercase), bool(accents), chinese)


def _with_added_tokens(
    plain: WordPiece, folder: ModelFolder, settings: dict[str, Any], pipeline: dict[str, Any]
) -> Tokenizer:
    """Adds the folder's added tokens, which versions of transformers store in different files."""
    added = {index: {"content": t} for t, index in (folder.json("added_tokens.json") or {}).items()}
    added |= {token["id"]: token for token in pipeline.get("added_tokens", [])}
    added |= {int(i): token for i, token in (settings.get("added_tokens_decoder") or {}).items()}
    # Special tokens that are in the vocabulary, such as [E1], may be listed without an id.
    listed = settings | (folder.json("special_tokens_map.json") or {})
    for token in (x for name in _TOKEN_LISTS for x in listed.get(name) or ()):
        if (content := token["content"] if isinstance(token, dict) else token) in plain.vocab:
            marker = {"content": content, "special": True, "normalized": False}
            added.setdefault(plain.vocab.index(content), marker)
    added = {i: t for i, t in sorted(added.items()) if t["content"] not in SPECIAL_TOKENS}
    if not added:
        return plain
    tokens = (
        tokenizers.AddedToken(token["content"], **{k: token[k] for k in _OPTIONS if k in token})
        for token in added.values()
    )
    tokenizer = Pipeline.extending(plain, tokens)
    for index, token in added.items():
        if tokenizer.vocab[index : index + 1] != [token["content"]]:
            raise InputError(
                f"{folder.name}: the added token {token['content']!r} has the id {index}, which "
                f"does not follow on from a vocabulary of {plain.vocab_size:,}."
            )
    return tokenizer
