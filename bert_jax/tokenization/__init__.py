"""WordPiece and SentencePiece behind one interface."""

from typing import Any

from bert_jax.errors import InputError
from bert_jax.tokenization.sentence_piece import SentencePiece
from bert_jax.tokenization.tokenizer import Encoding, Tokenizer
from bert_jax.tokenization.word_piece import WordPiece

KINDS: dict[str, type[Tokenizer]] = {kind.kind: kind for kind in (WordPiece, SentencePiece)}


def tokenizer_from_json(stored: dict[str, Any], source: object) -> Tokenizer:
    """The inverse of `Tokenizer.to_json`. `source` is named if that fails."""
    try:
        return KINDS[stored["kind"]].from_json(stored)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{source} does not hold a valid tokenizer: {error}") from None


__all__ = ["KINDS", "Encoding", "SentencePiece", "Tokenizer", "WordPiece", "tokenizer_from_json"]
