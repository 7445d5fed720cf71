"""Any `tokenizer.json`: byte-level BPE as RoBERTa and ModernBERT have it, unigram, and the rest."""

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
    """`definition` is the file's JSON. `roles` names special tokens, as in {"pad_token": "<p>"}."""

    kind = "pipeline"

    def __init__(self, definition: Mapping[str, Any], roles: Mapping[str, str] = {}) -> None:
        whole = _parse({**definition, "truncation": None, "padding": None})
        self.definition = json.loads(whole.to_str())
        ids = whole.get_vocab()
        vocab = vocab_by_id(ids)
        usual = zip(ROLES, SPECIAL_TOKENS, _OTHER_SPELLINGS, strict=True)
        found = [
            next((ids[t] for t in (roles.get(r), *names) if t in ids), None) for r, *names in usual
        ]
        super().__init__(vocab, found)
        self.template = _template_of(whole)
        self._added = {token["id"]: token for token in self.definition["added_tokens"]}
        # Other special tokens, such as the marker [E1], are there to be typed.
        self._control_ids = {*self.special_ids, *self.template.token_ids}
        self.algorithm: str = self.definition["model"]["type"]
        stages = str([self.definition["normalizer"], self.definition["pre_tokenizer"]])
        self._is_byte_level, self._marks_spaces = "'ByteLevel'" in stages, "▁" in stages
        splitter = whole.pre_tokenizer
        self._adds_space = (
            isinstance(splitter, pre_tokenizers.ByteLevel) and splitter.add_prefix_space
        )
        self._for_text = self._without_control_tokens()

    @classmethod
    def train(
        cls, sentences: Iterable[str], vocab_size: int, lowercase: bool, strip_accents: bool
    ) -> Self:
        """Byte-level BPE, which has no unknown text. Its special tokens are BERT's."""
        if vocab_size < (least := _BYTES + len(SPECIAL_TOKENS)):
            raise InputError(f"--vocab_size must be at least {least} for BPE: one for each byte.")
        whole = tokenizers.Tokenizer(models.BPE())
        accents = [normalizers.NFD(), normalizers.StripAccents()] * strip_accents
        steps = [*accents, normalizers.NFC(), *[normalizers.Lowercase()] * lowercase]
        whole.normalizer = normalizers.Sequence(steps)
        whole.pre_tokenizer, whole.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=vocab_size,
            special_tokens=list(SPECIAL_TOKENS),
            initial_alphabet=sorted(pre_tokenizers.ByteLevel.alphabet()),
            show_progress=False,
        )
        whole.train_from_iterator(sentences, trainer)
        first, between = ((SPECIAL_TOKENS.index(token),) for token in ("[CLS]", "[SEP]"))
        whole.post_processor = Template(first, between, between).post_processor(SPECIAL_TOKENS)
        return cls(json.loads(whole.to_str()))

    @classmethod
    def extending(cls, tokenizer: Tokenizer, tokens: Iterable[tokenizers.AddedToken]) -> Self:
        """The same tokenizer with more tokens, whose ids follow its own."""
        whole = tokenizer.as_pipeline()
        whole.add_tokens(list(tokens))
        return cls(json.loads(whole.to_str()), tokenizer.roles)

    def encode(self, text: str) -> Encoding:
        return self._encode_with(self._for_text, text, {})

    def encode_with_masks(self, text: str) -> Encoding:
        whole, mask_ids = self._for_masks
        if not self._adds_space or text.startswith(" "):
            return self._encode_with(whole, text, mask_ids)
        spaced = self._encode_with(whole, f" {text}", mask_ids)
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
        """By its own spelling. A vocabulary that marks the ends of words has no such mark."""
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

    def as_pipeline(self) -> tokenizers.Tokenizer:
        return _parse(self.definition)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "definition": self.definition, "roles": self.roles}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["definition"], stored["roles"])

    def __repr__(self) -> str:
        return f"{self.algorithm}({self.vocab_size:,} tokens)"

    @functools.cached_property
    def _word_end_table(self) -> Bool[np.ndarray, " v"]:
        suffix = self.definition["model"].get("end_of_word_suffix")
        return np.array([bool(suffix) and token.endswith(suffix) for token in self.vocab])

    @functools.cached_property
    def _for_masks(self) -> tuple[tokenizers.Tokenizer, dict[int, int]]:
        """One that reads either spelling of the mask, and what its ids for them stand for."""
        spellings, whole = {MASK, self.vocab[self.mask_id]}, self._without_control_tokens()
        if self._adds_space:  # It would add one after the mask too, where "[MASK]." has none.
            whole.pre_tokenizer.add_prefix_space = False
        # A word's first token has the space before it, so the mask takes that space too.
        whole.add_tokens(
            [tokenizers.AddedToken(s, lstrip=True, normalized=False) for s in spellings]
        )
        return whole, {whole.get_vocab()[spelling]: self.mask_id for spelling in spellings}

    def _without_control_tokens(self) -> tokenizers.Tokenizer:
        """They keep their ids, under names that no text has."""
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
        whole = _parse(
            self.definition | {"model": model, "added_tokens": added, "post_processor": None}
        )
        whole.encode_special_tokens = True
        return whole

    def _encode_with(self, whole: tokenizers.Tokenizer, text: str, ids: dict[int, int]) -> Encoding:
        text = without_surrogates(text)
        encoded = whole.encode(text)
        # A token's span may include the space before it, which is no part of the word.
        offsets = [(end - len(text[start:end].lstrip()), end) for start, end in encoded.offsets]
        for index, token in enumerate(encoded.tokens):
            if token == "▁":  # On its own, the mark of a space takes the next character's place.
                offsets[index] = (offsets[index][0],) * 2
        return self._encoding([ids.get(index, index) for index in encoded.ids], offsets)


def vocab_by_id(ids: Mapping[str, int]) -> list[str]:
    """A token that was listed twice leaves a gap, which gets a placeholder."""
    by_id = {index: token for token, index in ids.items()}
    if not by_id or not set(by_id) <= set(range(2 * len(by_id))):
        raise InputError("the ids do not count up from 0")
    return [by_id.get(index, f"[unused{10**6 + index}]") for index in range(max(by_id) + 1)]


def _parse(definition: Mapping[str, Any]) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_str(json.dumps(definition))
    except Exception as error:  # The library raises nothing more specific.
        raise InputError(f"the tokenizers library cannot read it: {error}") from None


def _template_of(whole: tokenizers.Tokenizer) -> Template:
    """From what the post-processor makes of one text and of a pair."""
    alone, pair = whole.encode("a"), whole.encode("a", "a")
    size = len(whole.encode("a", add_special_tokens=False))
    start = alone.special_tokens_mask.index(0) if size else 0
    prefix, suffix = alone.ids[:start], alone.ids[start + size :]
    separator = pair.ids[start + size : len(pair) - len(suffix) - size]
    text = alone.ids[start : start + size]
    if not size or pair.ids != [*prefix, *text, *separator, *text, *suffix]:
        raise InputError("its template for a pair is not `prefix A separator B suffix`")
    b_segment = min(1, pair.type_ids[len(pair) - len(suffix) - 1])
    return Template(tuple(prefix), tuple(separator), tuple(suffix), b_segment)
