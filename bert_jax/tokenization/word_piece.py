"""BERT's own tokenizer, on the `tokenizers` library."""

import collections
import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any, Self

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from bert_jax.errors import InputError
from bert_jax.storage.files import Path
from bert_jax.storage.text import read_whole, without_surrogates
from bert_jax.tokenization.pipeline import Pipeline
from bert_jax.tokenization.tokenizer import SPECIAL_TOKENS, UNK, Encoding, Tokenizer

log = logging.getLogger(__name__)

CONTINUATION = "##"
_MODEL = {
    "unk_token": UNK,
    "continuing_subword_prefix": CONTINUATION,
    "max_input_chars_per_word": 100,
}
_CACHED_WORDS, _MAX_CACHED_CHARS = 2**17, 24


class WordPiece(Tokenizer):
    """A token's id is its index in `vocab`. A token that is listed twice gets the later id."""

    kind = "wordpiece"

    def __init__(
        self, vocab: Sequence[str], lowercase: bool, strip_accents: bool, split_chinese: bool = True
    ) -> None:
        ids = {token: index for index, token in enumerate(vocab)}
        if missing := [token for token in SPECIAL_TOKENS if token not in ids]:
            raise InputError(f"the vocabulary lacks {', '.join(missing)}")
        super().__init__(vocab, [ids[token] for token in SPECIAL_TOKENS])
        self.lowercase, self.strip_accents = lowercase, strip_accents
        self.split_chinese = split_chinese
        self._pipeline = new_pipeline(ids, lowercase, strip_accents, split_chinese)
        self._cached_ids = functools.lru_cache(_CACHED_WORDS)(self._ids)

    @classmethod
    def from_vocab_file(
        cls,
        path: Path,
        lowercase: bool | None = None,
        strip_accents: bool | None = None,
        split_chinese: bool = True,
    ) -> Self:
        """Reads a `vocab.txt`. If `lowercase` is None, it is inferred from the tokens."""
        vocab = read_vocab(path)
        if lowercase is None:
            lowercase = looks_uncased(vocab, path)
        try:
            accents = lowercase if strip_accents is None else strip_accents
            return cls(vocab, lowercase, accents, split_chinese)
        except InputError as error:
            raise InputError(f"{path}: {error}. Expected one token on each line.") from None

    @classmethod
    def equal_to(cls, pipeline: Pipeline) -> Self | None:
        """Returns the WordPiece that does just what a pipeline does, if there is one."""
        stages, normalizer = pipeline.definition, pipeline.definition["normalizer"] or {}
        if not (
            normalizer.get("clean_text")  # Only BERT's normalizer has that.
            and stages["pre_tokenizer"] == {"type": "BertPreTokenizer"}
            and all(stages["model"].get(name) == value for name, value in _MODEL.items())
            and tuple(pipeline.roles.values()) == SPECIAL_TOKENS
            and all(token["content"] in SPECIAL_TOKENS for token in stages["added_tokens"])
        ):
            return None
        lowercase, accents = normalizer["lowercase"], normalizer["strip_accents"]
        accents = lowercase if accents is None else accents
        plain = cls(pipeline.vocab, lowercase, accents, normalizer["handle_chinese_chars"])
        return plain if plain.template == pipeline.template else None

    @classmethod
    def train(
        cls, sentences: Iterable[str], vocab_size: int, lowercase: bool, strip_accents: bool
    ) -> Self:
        pipeline = new_pipeline({}, lowercase, strip_accents, split_chinese=True)
        sentences = list(sentences)
        letters, suffixes = _alphabet(pipeline, sentences, (vocab_size - len(SPECIAL_TOKENS)) // 2)
        # The trainer numbers what it finds in hash order, and breaks ties by those numbers.
        # Numbering the alphabet beforehand makes the result repeatable.
        trainer = trainers.WordPieceTrainer(
            vocab_size=vocab_size,
            special_tokens=[*SPECIAL_TOKENS, *letters, *suffixes],
            initial_alphabet=letters,
            limit_alphabet=len(letters),
            show_progress=False,
        )
        pipeline.train_from_iterator(sentences, trainer)
        ids = pipeline.get_vocab(with_added_tokens=False)
        return cls(sorted(ids, key=ids.__getitem__), lowercase, strip_accents)

    def encode(self, text: str) -> Encoding:
        encoded = self._pipeline.encode(without_surrogates(text))
        return self._encoding(encoded.ids, encoded.offsets)

    def encode_ids(self, texts: Sequence[str]) -> list[list[int]]:
        # No token crosses a space, so each word is encoded alone. Caching words halves the time.
        return [
            [
                i
                for word in text.split(" ")
                for i in (self._ids if len(word) > _MAX_CACHED_CHARS else self._cached_ids)(word)
            ]
            for text in texts
        ]

    def _ids(self, word: str) -> tuple[int, ...]:
        return tuple(self._pipeline.encode(without_surrogates(word)).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return decoders.WordPiece().decode([self.vocab[index] for index in ids])

    def starts_word(self, token: str) -> bool:
        return not token.startswith(CONTINUATION)

    def as_pipeline(self) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer.from_str(self._pipeline.to_str())
        backend.add_special_tokens(list(SPECIAL_TOKENS))
        backend.decoder = decoders.WordPiece()
        backend.post_processor = self.template.post_processor(self.vocab)
        return backend

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "lowercase": self.lowercase,
            "strip_accents": self.strip_accents,
            "split_chinese": self.split_chinese,
            "vocab": self.vocab,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**{name: value for name, value in stored.items() if name != "kind"})

    def __repr__(self) -> str:
        return f"WordPiece({self.vocab_size:,} tokens, {'uncased' if self.lowercase else 'cased'})"


def read_vocab(path: Path) -> list[str]:
    vocab = [line.strip(" \t") for line in read_whole(path).split("\n")]
    while vocab and not vocab[-1]:
        vocab.pop()
    if repeated := [token for token, n in collections.Counter(vocab).items() if n > 1]:
        log.warning("%s lists %r more than once; text gets its last id.", path, repeated[:5])
    return vocab


def looks_uncased(vocab: Sequence[str], source: object) -> bool:
    words = (token for token in vocab if not (token[:1] in "[<" and token[-1:] in "]>"))
    is_uncased = all(token == token.lower() for token in words)
    log.info("%s looks %s.", source, "uncased" if is_uncased else "cased")
    return is_uncased


def new_pipeline(
    ids: dict[str, int], lowercase: bool, strip_accents: bool, split_chinese: bool, unk: str = UNK
) -> tokenizers.Tokenizer:
    pipeline = tokenizers.Tokenizer(models.WordPiece(ids, unk_token=unk))
    pipeline.normalizer = normalizers.BertNormalizer(
        lowercase=lowercase, strip_accents=strip_accents, handle_chinese_chars=split_chinese
    )
    pipeline.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return pipeline


def _alphabet(
    pipeline: tokenizers.Tokenizer, sentences: list[str], room: int
) -> tuple[list[str], list[str]]:
    """Returns the commonest characters and their `##` forms, at most `room` tokens in all."""
    raw: collections.Counter[str] = collections.Counter()
    for sentence in sentences:
        raw.update(sentence)
    counts: collections.Counter[str] = collections.Counter()
    for character, count in raw.items():
        for normal in "".join(pipeline.normalizer.normalize_str(character).split()):
            counts[normal] += count
    letters: list[str] = []
    suffixes: list[str] = []
    for character in sorted(counts, key=lambda character: (-counts[character], character)):
        if len(letters) + len(suffixes) + 2 > room:
            break
        letters.append(character)
        # Punctuation and Chinese characters are always words of their own.
        doubled = pipeline.normalizer.normalize_str(character * 2)
        if len(pipeline.pre_tokenizer.pre_tokenize_str(doubled)) == 1:
            suffixes.append(CONTINUATION + character)
    return letters, suffixes
