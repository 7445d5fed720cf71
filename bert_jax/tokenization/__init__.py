"""WordPiece, SentencePiece and any `tokenizer.json` behind one interface."""

from typing import Any

from bert_jax.errors import InputError
from bert_jax.tokenization.pipeline import Pipeline
from bert_jax.tokenization.sentence_piece import SentencePiece
from bert_jax.tokenization.template import Template
from bert_jax.tokenization.tokenizer import SPECIAL_TOKENS, Encoding, Tokenizer
from bert_jax.tokenization.word_piece import WordPiece

# The keys are the values of `--train_tokenizer`.
KINDS: dict[str, type[Tokenizer]] = {
    "wordpiece": WordPiece,
    "sentencepiece": SentencePiece,
    "bpe": Pipeline,
}


def tokenizer_from_json(stored: dict[str, Any], source: object) -> Tokenizer:
    """The inverse of `Tokenizer.to_json`. An error message names `source`."""
    try:
        return {kind.kind: kind for kind in KINDS.values()}[stored["kind"]].from_json(stored)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{source} does not hold a valid tokenizer: {error}") from None


def placeholder_tokenizer() -> Tokenizer:
    """Returns a tiny tokenizer, for code that has no corpus and needs only a batch's shapes."""
    return WordPiece([*SPECIAL_TOKENS, "word"], lowercase=False, strip_accents=False)


__all__ = [
    "KINDS",
    "SPECIAL_TOKENS",
    "Encoding",
    "Pipeline",
    "SentencePiece",
    "Template",
    "Tokenizer",
    "WordPiece",
    "placeholder_tokenizer",
    "tokenizer_from_json",
]
