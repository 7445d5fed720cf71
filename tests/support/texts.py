"""Seeded text, and corpora whose every token says where it came from."""

import random

import numpy as np

from bert_jax.data.corpus import Split
from bert_jax.tokenization import WordPiece
from bert_jax.tokenization.tokenizer import SPECIAL_TOKENS

WORDS = (  # noqa: SIM905
    "the some owl mouse river lighthouse keeper hunts hides watches crosses near under quiet old "
    "silver morning harbour forest quickly jumping every village bridge winter of and"
).split()


def documents(count, seed=0):
    rng = random.Random(seed)

    def sentence():
        return " ".join(rng.choices(WORDS, k=rng.randint(3, 9))).capitalize() + "."

    return [[sentence() for _ in range(rng.randint(3, 14))] for _ in range(count)]


def sentence_lines(count, seed=0):
    return "\n\n".join("\n".join(document) for document in documents(count, seed)) + "\n"


def wordpiece(*tokens, lowercase=True):
    return WordPiece([*SPECIAL_TOKENS, *tokens], lowercase, lowercase)


def numbered_split(count=150, sentences=(2, 30), tokens=(4, 30), seed=0):
    """A split whose n-th token has id n + 5, and a tokenizer in which every third id is a `##`."""
    rng = np.random.default_rng(seed)
    document_starts = np.cumsum([0, *rng.integers(*sentences, count)])
    sentence_starts = np.cumsum([0, *rng.integers(*tokens, document_starts[-1])])
    size = sentence_starts[-1]
    split = Split(np.arange(size, dtype=np.uint32) + 5, sentence_starts, document_starts)
    return split, wordpiece(*(f"##{n}" if n % 3 == 2 else str(n) for n in range(size)))
