"""The base class of all tokenizers."""

import abc
import dataclasses
import functools
import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tokenizers
from jaxtyping import Bool, Int

from bert_jax.errors import InputError
from bert_jax.tokenization.template import Template

PAD, UNK, CLS, SEP, MASK = SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
ROLES = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")  # transformers' names
_PLACEHOLDER = re.compile(r"\[unused\d+\]")


@dataclasses.dataclass(frozen=True)
class Encoding:
    ids: list[int]
    tokens: list[str]
    offsets: list[tuple[int, int]]  # each token's slice of the original text
    word_starts: list[bool]  # whether each token is the first piece of a word


class Tokenizer(abc.ABC):
    """Turns text into ids. Only `encode_batch` adds special tokens: `[SEP]` in a text is text."""

    kind: ClassVar[str]

    def __init__(self, vocab: Sequence[str], special_ids: Sequence[int | None]) -> None:
        """`special_ids` are in the order of SPECIAL_TOKENS, with None for a missing token."""
        self.vocab = list(vocab)
        self.roles = {r: vocab[i] for r, i in zip(ROLES, special_ids, strict=True) if i is not None}
        self.special_ids = tuple(index for index in special_ids if index is not None)
        pad_id, self.unk_id, cls_id, sep_id, self._mask_id = special_ids
        # Any token can pad, since nothing attends to it. It also replaces a missing CLS or SEP.
        self.pad_id: int = next(index for index in (pad_id, self.unk_id, 0) if index is not None)
        self.cls_id, self.sep_id = (self.pad_id if i is None else i for i in (cls_id, sep_id))
        self.template = Template((self.cls_id,), (self.sep_id,), (self.sep_id,))

    @classmethod
    @abc.abstractmethod
    def train(
        cls, sentences: Iterable[str], vocab_size: int, lowercase: bool, strip_accents: bool
    ) -> Self:
        """Learns at most `vocab_size` tokens, including the five special ones."""

    @abc.abstractmethod
    def encode(self, text: str) -> Encoding: ...

    def encode_with_masks(self, text: str) -> Encoding:
        """Like `encode`, but `[MASK]` in the text becomes the mask token."""
        first, *others = text.split(MASK)
        opening = self.encode(first)
        ids, offsets, end = opening.ids, opening.offsets, len(first)
        for other in others:
            rest, start = self._encode_after_mask(other), end + len(MASK)
            ids += [self.mask_id, *rest.ids]
            offsets += [(end, start), *((start + i, start + j) for i, j in rest.offsets)]
            end = start + len(other)
        return self._encoding(ids, offsets)

    def _encode_after_mask(self, text: str) -> Encoding:
        return self.encode(text)

    @abc.abstractmethod
    def encode_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns only each text's ids, which is faster than `encode`."""

    def encode_running_text(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns the ids that each word or sentence has when it follows a space."""
        return self.encode_ids(texts)

    def encode_batch(
        self,
        texts: str | Iterable[str],
        pairs: str | Iterable[str] | None = None,
        length: int | None = None,
        *,
        truncate: bool = False,
        masks: bool = False,
    ) -> dict[str, Int[np.ndarray, "b s"]]:
        """Returns padded `token_ids`, `segment_ids` and `mask`, as the Flax module takes them.

        Args:
          texts: one text or many.
          pairs: the second text of each pair.
          length: the length to pad to. By default, that of the longest input.
          truncate: whether to cut input that is longer than that, which is otherwise an error.
          masks: whether `[MASK]` in a text becomes the mask token.
        """
        encode = self.encode_with_masks if masks else self.encode
        joined = [
            self.template.join(
                encode(a).ids, None if b is None else encode(b).ids, length or sys.maxsize
            )
            for a, b in paired(texts, pairs)
        ]
        for index, (ids, _, cut) in enumerate(joined):
            if length and ((cut and not truncate) or len(ids) > length):
                raise InputError(
                    f"Text {index} has {len(ids) + cut} tokens, and length is {length}. Raise "
                    "that, or allow cutting with truncate=True."
                )
        shape = (len(joined), length or max((len(one.ids) for one in joined), default=0))
        token_ids = np.full(shape, self.pad_id, np.int32)
        segment_ids, mask = np.zeros_like(token_ids), np.zeros_like(token_ids)
        for row, (ids, b_start, _) in enumerate(joined):
            token_ids[row, : len(ids)], mask[row, : len(ids)] = ids, 1
            segment_ids[row, b_start : len(ids)] = self.template.b_segment
        return {"token_ids": token_ids, "segment_ids": segment_ids, "mask": mask}

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abc.abstractmethod
    def starts_word(self, token: str) -> bool: ...

    def word_starts(self, ids: Int[np.ndarray, "*b s"]) -> Bool[np.ndarray, "*b s"]:
        return self.word_start_table[ids]

    @abc.abstractmethod
    def as_pipeline(self) -> tokenizers.Tokenizer:
        """Returns an equivalent `tokenizers.Tokenizer`, which transformers can run."""

    @abc.abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Returns the tokenizer's full definition, as corpora and checkpoints store it."""

    @classmethod
    @abc.abstractmethod
    def from_json(cls, stored: dict[str, Any]) -> Self: ...

    @property
    def mask_id(self) -> int:
        if self._mask_id is None:
            raise InputError(f"The tokenizer, {self}, has no mask token.")
        return self._mask_id

    @property
    def vocab_size(self) -> int:
        return len(self.vocab)

    @functools.cached_property
    def word_start_table(self) -> Bool[np.ndarray, " v"]:
        table = np.array([self.starts_word(token) for token in self.vocab])
        table[[index for index in self.special_ids if index != self.unk_id]] = True
        return table

    @functools.cached_property
    def ordinary_ids(self) -> Int[np.ndarray, " ordinary"]:
        """All ids except those of special tokens and of placeholders such as `[unused1]`."""
        real = [
            index for index, token in enumerate(self.vocab) if not _PLACEHOLDER.fullmatch(token)
        ]
        return np.setdiff1d(real, self.special_ids).astype(np.int32)

    def difference_from(self, other: "Tokenizer") -> str:
        """Describes the first difference between two tokenizers, for an error message."""
        for index, (ours, theirs) in enumerate(itertools.zip_longest(self.vocab, other.vocab)):
            if ours != theirs:
                a, b = ("absent" if token is None else repr(token) for token in (ours, theirs))
                return f"token {index:,} is {a} against {b}"
        left, right = self.to_json(), other.to_json()
        name = next((name for name in left | right if left.get(name) != right.get(name)), "")
        values = [repr(stored.get(name)) for stored in (left, right)]
        is_short = max(map(len, values)) < 40
        return f"{name} is {' against '.join(values)}" if is_short else f"their {name} differs"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokenizer) and (self is other or self.to_json() == other.to_json())

    def __hash__(self) -> int:
        return hash((self.kind, self.vocab_size))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_json, (self.to_json(),)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.vocab_size:,} tokens)"

    @staticmethod
    def _without_leading_spaces(text: str, offsets: Iterable[Any]) -> list[tuple[int, int]]:
        return [(end - len(text[start:end].lstrip()), end) for start, end in offsets]

    def _encoding(self, ids: list[int], offsets: list[tuple[int, int]]) -> Encoding:
        starts = self.word_starts(np.array(ids, np.int64)).tolist()
        return Encoding(ids, [self.vocab[index] for index in ids], offsets, starts)


def paired(
    texts: str | Iterable[str], pairs: str | Iterable[str] | None
) -> list[tuple[str, str | None]]:
    """Returns a list of (A, B) from one text or many. B is None if there are no pairs."""
    firsts = [texts] if isinstance(texts, str) else list(texts)
    seconds: list[str | None] = [None] * len(firsts)
    if pairs is not None:
        seconds = [pairs] if isinstance(pairs, str) else list(pairs)
    if len(firsts) != len(seconds):
        raise InputError(f"There are {len(firsts)} texts but {len(seconds)} pairs.")
    for index, (a, b) in enumerate(both := list(zip(firsts, seconds, strict=True))):
        if not isinstance(a, str) or not isinstance(b, str | None):
            raise InputError(f"Text {index} is not a string. Give the B of each pair in `pairs`.")
    return both
