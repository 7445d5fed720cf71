"""SentencePiece models, with BERT's special tokens."""

import base64
import copy
import functools
import io
import sys
import tempfile
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import sentencepiece
import tokenizers
from google.protobuf.message import DecodeError
from jaxtyping import Int
from sentencepiece import sentencepiece_model_pb2
from tokenizers import decoders, models, normalizers, pre_tokenizers

from bert_jax.errors import InputError
from bert_jax.storage.files import Path
from bert_jax.storage.text import without_surrogates
from bert_jax.tokenization.tokenizer import SPECIAL_TOKENS, Encoding, Tokenizer

PAD, UNK, CLS, SEP, MASK = SPECIAL_TOKENS
WORD_START = "▁"
# The trained model depends on the number of threads, so that number is fixed.
_TRAINING_THREADS = 8


class SentencePiece(Tokenizer):
    """A SentencePiece model. Special tokens that it lacks get the next free ids."""

    kind = "sentencepiece"

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.proto = sentencepiece_model_pb2.ModelProto.FromString(model)  # type: ignore[attr-defined]
        vocab = [piece.piece for piece in self.proto.pieces]
        for piece in self.proto.pieces:
            if piece.piece in SPECIAL_TOKENS and piece.type != piece.UNKNOWN:
                piece.type = piece.CONTROL  # Never matched in text.
        self._processor = _processor(self.proto)
        ids = {UNK: self._processor.unk_id(), PAD: self._processor.pad_id()}  # -1 if it has none
        missing = [token for token in SPECIAL_TOKENS if ids.get(token, -1) < 0]
        vocab += [token for token in missing if token not in vocab]
        ids |= {token: vocab.index(token) for token in missing}
        super().__init__(vocab, [ids[token] for token in SPECIAL_TOKENS])

    @classmethod
    def from_model_file(cls, path: Path) -> Self:
        try:
            return cls(path.read_bytes())
        except (DecodeError, RuntimeError):
            raise InputError(f"{path} is neither a vocab.txt nor a SentencePiece model.") from None

    @classmethod
    def train(
        cls, sentences: Iterable[str], vocab_size: int, lowercase: bool, strip_accents: bool
    ) -> Self:
        model = io.BytesIO()
        with tempfile.NamedTemporaryFile("w", suffix=".tsv") as rules:
            rules.writelines(_normalization_rules(lowercase, strip_accents))
            rules.flush()
            try:
                sentencepiece.SentencePieceTrainer.train(
                    sentence_iterator=iter(sentences),
                    model_writer=model,
                    vocab_size=vocab_size,
                    hard_vocab_limit=False,
                    normalization_rule_tsv=rules.name,
                    max_sentence_length=2**17,
                    num_threads=_TRAINING_THREADS,
                    minloglevel=2,
                    pad_id=0,
                    pad_piece=PAD,
                    unk_id=1,
                    unk_piece=UNK,
                    bos_id=-1,
                    eos_id=-1,
                    control_symbols=[CLS, SEP, MASK],
                )
            except (RuntimeError, ValueError) as error:
                reason = str(error).rpartition("] ")[2]
                raise InputError(
                    f"--vocab_size={vocab_size}: SentencePiece says: {reason}"
                ) from None
        proto = cls(model.getvalue()).proto
        proto.normalizer_spec.ClearField("normalization_rule_tsv")  # A temporary file's name.
        return cls(proto.SerializeToString())

    def encode(self, text: str) -> Encoding:
        return self._encode_with(self._processor, text)

    def _encode_after_mask(self, text: str) -> Encoding:
        if text[:1].isspace():
            return self.encode(text)
        # The full stop in "[MASK]." continues the word, as it did in training.
        proto = copy.deepcopy(self.proto)
        proto.normalizer_spec.add_dummy_prefix = False
        return self._encode_with(_processor(proto), text)

    def _encode_with(self, processor: sentencepiece.SentencePieceProcessor, text: str) -> Encoding:
        text = without_surrogates(text)
        encoded = processor.encode(text, return_type="offset_mapping")
        offsets = self._without_leading_spaces(text, encoded["offsets"])
        return self._encoding(list(encoded["ids"]), offsets)

    def encode_ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._processor.encode(without_surrogates(text)) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        pieces = (f" {self.vocab[i]}" if i in self.special_ids else self.vocab[i] for i in ids)
        return "".join(pieces).replace(WORD_START, " ").strip()

    @functools.cached_property
    def ordinary_ids(self) -> Int[np.ndarray, " ordinary"]:
        """The ordinary ids, which here also exclude the model's control pieces, such as `<s>`."""
        unseen = [i for i, p in enumerate(self.proto.pieces) if p.type in (p.CONTROL, p.UNUSED)]
        return np.setdiff1d(super().ordinary_ids, unseen).astype(np.int32)

    def starts_word(self, token: str) -> bool:
        return token.startswith(WORD_START)

    def as_pipeline(self) -> tokenizers.Tokenizer:
        trainer, normalizer = self.proto.trainer_spec, self.proto.normalizer_spec
        needs = {
            "be a unigram model": trainer.model_type == trainer.UNIGRAM,
            "do without byte fallback": not trainer.byte_fallback,
            "mark the start of each word": normalizer.add_dummy_prefix
            and normalizer.remove_extra_whitespaces
            and trainer.split_by_whitespace
            and not trainer.treat_whitespace_as_suffix,
            "have no user-defined pieces": all(p.type != p.USER_DEFINED for p in self.proto.pieces),
        }
        if unmet := [need for need, met in needs.items() if not met]:
            raise InputError(
                f"To be exported or extended, the SentencePiece model must {unmet[0]}."
            )
        scores = [piece.score for piece in self.proto.pieces]
        scores += [0.0] * (self.vocab_size - len(scores))
        pipeline = tokenizers.Tokenizer(
            models.Unigram(list(zip(self.vocab, scores, strict=True)), self.unk_id)
        )
        rules = normalizer.precompiled_charsmap
        pipeline.normalizer = normalizers.Sequence(
            [
                *([normalizers.Precompiled(rules)] if rules else []),
                normalizers.Replace(tokenizers.Regex(r"\A +| +\z| +(?= )"), ""),
            ]
        )
        pipeline.pre_tokenizer, pipeline.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        pipeline.add_special_tokens([self.vocab[index] for index in self.special_ids])
        pipeline.post_processor = self.template.post_processor(self.vocab)
        return pipeline

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "model": base64.b64encode(self.model).decode()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(base64.b64decode(stored["model"]))


def _processor(proto: Any) -> sentencepiece.SentencePieceProcessor:
    return sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())


def _normalization_rules(lowercase: bool, strip_accents: bool) -> list[str]:
    """Returns rules for NFKC, case and accents. The built-in rules cannot strip accents.

    They are stored in the model, so they also apply in any other program that opens it.
    """
    rules = {}
    for character in map(chr, range(1, sys.maxunicode + 1)):
        category = unicodedata.category(character)
        if category in ("Cn", "Co", "Cs"):
            continue
        normal = unicodedata.normalize("NFKC", character)
        if character.isspace() or character == WORD_START:
            normal = " "
        elif category in ("Cc", "Cf") or character == "\ufffd":
            normal = ""
        if lowercase:
            normal = normal.lower()
        if strip_accents:
            parts = unicodedata.normalize("NFD", normal)
            bare = "".join(part for part in parts if unicodedata.category(part) != "Mn")
            normal = unicodedata.normalize("NFC", bare)
        rules[character] = normal
        if len(decomposed := unicodedata.normalize("NFD", character)) > 1:
            rules.setdefault(decomposed, normal)
    return [
        f"{_code_points(old)}\t{_code_points(new)}\n" for old, new in rules.items() if old != new
    ]


def _code_points(text: str) -> str:
    return " ".join(f"{ord(character):X}" for character in text)
