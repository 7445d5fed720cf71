"""Any `tokenizer.json`: byte-level BPE as RoBERTa and ModernBERT have it, unigram, and the rest."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tokenizers
from jaxtyping import Bool, Int
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from bert_jax.errors import InputError
from bert_jax.storage.text import without_surrogates
from bert_jax.tokenization.template import Template
from bert_jax.tokenization.tokenizer import MASK, ROLES, SPECIAL_TOKENS, Encoding, Tokenizer

_OTHER_SPELLINGS = ("<pad>", "<unk>", "<s>", "</s>", "<mask>")
_WHITESPACE_BYTES = tuple("ĠĊĉ")  # A space, a newline and a tab, as byte-level BPE spells them.
_BYTES = 256


class Pipeline(Tokenizer):
    """Wraps the `tokenizers` library. `roles` names special tokens: {"pad_token": "<p>"}."""

    kind = "pipeline"

    def __init__(
        self, definition: Mapping[str, Any], roles: Mapping[str, str] = {}, cuts_start: bool = False
    ) -> None:
        backend = parse_definition({**definition, "truncation": None, "padding": None})
        self.definition = json.loads(backend.to_str())
        ids = backend.get_vocab()
        vocab = vocab_by_id(ids)
        usual = zip(ROLES, SPECIAL_TOKENS, _OTHER_SPELLINGS, strict=True)
        found = [
            next((ids[t] for t in (roles.get(r), *names) if t in ids), None) for r, *names in usual
        ]
        super().__init__(vocab, found)
        self.template = dataclasses.replace(template_of(backend), cuts_start=cuts_start)
        self._added = {token["id"]: token for token in self.definition["added_tokens"]}
        # Text never matches a control token. It may match other special tokens, such as [E1].
        self._control_ids = {*self.special_ids, *self.template.token_ids}
        self.algorithm: str = self.definition["model"]["type"]
        stages = str([self.definition["normalizer"], self.definition["pre_tokenizer"]])
        self._is_byte_level, self._marks_spaces = "'ByteLevel'" in stages, "▁" in stages
        pre_tokenizer = backend.pre_tokenizer
        self._adds_space = (
            isinstance(pre_tokenizer, pre_tokenizers.ByteLevel) and pre_tokenizer.add_prefix_space
        )

    @classmethod
    def train(
        cls, sentences: Iterable[str], vocab_size: int, lowercase: bool, strip_accents: bool
    ) -> Self:
        """Trains byte-level BPE, with BERT's special tokens."""
        if vocab_size < (least := _BYTES + len(SPECIAL_TOKENS)):
            raise InputError(f"--vocab_size must be at least {least} for BPE: one for each byte.")
        backend = tokenizers.Tokenizer(models.BPE())
        accents = [normalizers.NFD(), normalizers.StripAccents()] * strip_accents
        steps = [*accents, normalizers.NFC(), *[normalizers.Lowercase()] * lowercase]
        backend.normalizer = normalizers.Sequence(steps)
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=vocab_size,
            special_tokens=list(SPECIAL_TOKENS),
            initial_alphabet=sorted(pre_tokenizers.ByteLevel.alphabet()),
            show_progress=False,
        )
        backend.train_from_iterator(sentences, trainer)
        first, between = ((SPECIAL_TOKENS.index(token),) for token in ("[CLS]", "[SEP]"))
        backend.post_processor = Template(first, between, between).post_processor(SPECIAL_TOKENS)
        return cls(json.loads(backend.to_str()))

    @classmethod
    def extending(cls, tokenizer: Tokenizer, tokens: Iterable[tokenizers.AddedToken]) -> Self:
        """Returns `tokenizer` with more tokens, which get the next ids."""
        backend = tokenizer.as_pipeline()
        backend.add_tokens(list(tokens))
        return cls(json.loads(backend.to_str()), tokenizer.roles, tokenizer.template.cuts_start)

    def encode(self, text: str) -> Encoding:
        return self._encode_with(self._for_text, text, {})

    def encode_with_masks(self, text: str) -> Encoding:
        backend, mask_ids = self._for_masks
        if not self._adds_space or text.startswith(" "):
            return self._encode_with(backend, text, mask_ids)
        spaced = self._encode_with(backend, f" {text}", mask_ids)
        return self._encoding(spaced.ids, [(max(0, i - 1), j - 1) for i, j in spaced.offsets])

    def encode_ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._for_text.encode(without_surrogates(text)).ids for text in texts]

    def encode_running_text(self, texts: Sequence[str]) -> list[list[int]]:
        if not self._is_byte_level:
            return self.encode_ids(texts)
        return self.encode_ids([f" {text.strip()}" for text in texts])

    def decode(self, ids: Sequence[int]) -> str:
        tokens, decoder = [self.vocab[index] for index in ids], self._for_text.decoder
        return (decoder.decode(tokens) if decoder else " ".join(tokens)).strip()

    def starts_word(self, token: str) -> bool:
        """Judges by the token alone. `word_starts` also handles end-of-word suffixes."""
        model = self.definition["model"]
        if self._is_byte_level:
            return token.startswith(_WHITESPACE_BYTES)
        if prefix := model.get("continuing_subword_prefix"):
            return not token.startswith(prefix)
        return token.startswith("▁") if self._marks_spaces else not model.get("end_of_word_suffix")

    @functools.cached_property
    def word_start_table(self) -> Bool[np.ndarray, " v"]:
        table = super().word_start_table
        table[[index for index in self._added if index != self.unk_id]] = True
        return table

    def word_starts(self, ids: Int[np.ndarray, "*b s"]) -> Bool[np.ndarray, "*b s"]:
        starts = self.word_start_table[ids]
        starts[..., :1] = True
        starts[..., 1:] |= self._word_end_table[ids[..., :-1]]
        return starts

    @functools.cached_property
    def ordinary_ids(self) -> Int[np.ndarray, " ordinary"]:
        markers = [index for index, token in self._added.items() if token["special"]]
        return np.setdiff1d(super().ordinary_ids, [*self._control_ids, *markers]).astype(np.int32)

    @property
    def markers(self) -> list[str]:
        """The special tokens that a text may contain, such as [E1]."""
        others = (token for index, token in self._added.items() if index not in self._control_ids)
        return [token["content"] for token in others if token["special"]]

    def as_pipeline(self) -> tokenizers.Tokenizer:
        return parse_definition(self.definition)

    def to_json(self) -> dict[str, Any]:
        side = {"truncation_side": "left"} if self.template.cuts_start else {}
        return {"kind": self.kind, "definition": self.definition, "roles": self.roles, **side}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["definition"], stored["roles"], stored.get("truncation_side") == "left")

    def __repr__(self) -> str:
        return f"{self.algorithm}({self.vocab_size:,} tokens)"

    @functools.cached_property
    def _word_end_table(self) -> Bool[np.ndarray, " v"]:
        suffix = self.definition["model"].get("end_of_word_suffix")
        return np.array([bool(suffix) and token.endswith(suffix) for token in self.vocab])

    @functools.cached_property
    def _for_text(self) -> tokenizers.Tokenizer:
        return self._without_control_tokens()

    @functools.cached_property
    def _for_masks(self) -> tuple[tokenizers.Tokenizer, dict[int, int]]:
        """A tokenizer that matches both spellings of the mask, and a map from their ids to ours."""
        spellings, backend = {MASK, self.vocab[self.mask_id]}, self._without_control_tokens()
        if self._adds_space:  # It would add one after the mask too, where "[MASK]." has none.
            backend.pre_tokenizer.add_prefix_space = False
        # A word's first token has the space before it, so the mask takes that space too.
        backend.add_tokens(
            [tokenizers.AddedToken(s, lstrip=True, normalized=False) for s in spellings]
        )
        return backend, {backend.get_vocab()[spelling]: self.mask_id for spelling in spellings}

    def _without_control_tokens(self) -> tokenizers.Tokenizer:
        """Returns a tokenizer whose control tokens are renamed, so that no text matches them."""
        model = dict(self.definition["model"])
        hidden = {self.vocab[index]: f"\uffff{index}\uffff" for index in self._control_ids}
        if isinstance(vocab := model["vocab"], dict):
            needed = {model.get("unk_token"), *itertools.chain(*model.get("merges", ()))}
            needed |= {a + b for a, b in model.get("merges", ())}
            model["vocab"] = {t if t in needed else hidden.get(t, t): i for t, i in vocab.items()}
            hidden = {token: name for token, name in hidden.items() if token not in needed}
        else:
            model["vocab"] = [(hidden.get(token, token), score) for token, score in vocab]
        added = [
            token
            | {"content": hidden.get(token["content"], token["content"])}
            | {"special": token["id"] in self._control_ids}
            for token in self._added.values()
        ]
        backend = parse_definition(
            self.definition | {"model": model, "added_tokens": added, "post_processor": None}
        )
        backend.encode_special_tokens = True
        return backend

    def _encode_with(
        self, backend: tokenizers.Tokenizer, text: str, ids: dict[int, int]
    ) -> Encoding:
        text = without_surrogates(text)
        encoded = backend.encode(text)
        offsets = self._without_leading_spaces(text, encoded.offsets)
        for index, token in enumerate(encoded.tokens):
            if token == "▁":  # The library gives a lone space marker the next character's span.
                offsets[index] = (offsets[index][0],) * 2
        return self._encoding([ids.get(index, index) for index in encoded.ids], offsets)


def vocab_by_id(ids: Mapping[str, int]) -> list[str]:
    """Returns the tokens in order of id. An id without a token gets a placeholder."""
    by_id = {index: token for token, index in ids.items()}
    if not by_id or not set(by_id) <= set(range(2 * len(by_id))):
        raise InputError("the ids do not count up from 0")
    return [by_id.get(index, f"[unused{10**6 + index}]") for index in range(max(by_id) + 1)]


def parse_definition(definition: Mapping[str, Any]) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_str(json.dumps(definition))
    except Exception as error:  # The library raises nothing more specific.
        raise InputError(f"the tokenizers library cannot read it: {error}") from None


def template_of(backend: tokenizers.Tokenizer) -> Template:
    """Infers the template from how the tokenizer encodes one text and a pair."""
    alone, pair = backend.encode("a"), backend.encode("a", "a")
    size = len(backend.encode("a", add_special_tokens=False))
    start = alone.special_tokens_mask.index(0) if size else 0
    prefix, suffix = alone.ids[:start], alone.ids[start + size :]
    separator = pair.ids[start + size : len(pair) - len(suffix) - size]
    text = alone.ids[start : start + size]
    if not size or pair.ids != [*prefix, *text, *separator, *text, *suffix]:
        raise InputError("its template for a pair is not `prefix A separator B suffix`")
    b_segment = min(1, pair.type_ids[len(pair) - len(suffix) - 1])
    return Template(tuple(prefix), tuple(separator), tuple(suffix), b_segment)
