"""Where the special tokens go around one text or a pair."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from tokenizers import processors

T = TypeVar("T")


class Joined(NamedTuple):
    ids: list[int]
    b_start: int  # where B begins: the length, if there is no B
    tokens_cut: int


@dataclasses.dataclass(frozen=True)
class Template:
    """One text is `prefix A suffix`, and a pair is `prefix A separator B suffix`."""

    prefix: tuple[int, ...]
    separator: tuple[int, ...]
    suffix: tuple[int, ...]
    b_segment: int = 1  # RoBERTa's tokenizer puts B in segment 0 too.
    cuts_start: bool = False  # whether a text that is too long loses its start, and not its end
    # If both texts are cut and the room is odd, the longer keeps a token more. With this, A does.
    favors_a: bool = False

    @property
    def token_ids(self) -> set[int]:
        return {*self.prefix, *self.separator, *self.suffix}

    @property
    def single_size(self) -> int:
        return len(self.prefix) + len(self.suffix)

    @property
    def pair_size(self) -> int:
        return self.single_size + len(self.separator)

    def join(self, a: Sequence[int], b: Sequence[int] | None, limit: int) -> Joined:
        """Adds the special tokens. Past `limit`, it truncates the longer of the two texts."""
        if b is None:
            room = limit - self.single_size
            ids = [*self.prefix, *self.cut(a, room), *self.suffix]
            return Joined(ids, len(ids), max(0, len(a) - room))
        room = limit - self.pair_size
        half = (room + (self.favors_a or len(a) > len(b))) // 2
        kept = min(len(a), max(room - len(b), half))
        first = [*self.prefix, *self.cut(a, kept), *self.separator]
        ids = [*first, *self.cut(b, room - kept), *self.suffix]
        return Joined(ids, len(first), max(0, len(a) + len(b) - room))

    def cut(self, tokens: Sequence[T], room: int) -> Sequence[T]:
        """Returns the part of a text that is kept if there is room for so many tokens."""
        return tokens[max(0, len(tokens) - room) :] if self.cuts_start else tokens[:room]

    def text_slices(self, length: int, b_start: int) -> tuple[slice, ...]:
        """Returns the slice of a joined input that holds A, and that of B if there is one."""
        start, end = len(self.prefix), length - len(self.suffix)
        if b_start == length:
            return (slice(start, end),)
        return slice(start, b_start - len(self.separator)), slice(b_start, end)

    def post_processor(
        self, vocab: Sequence[str] | Mapping[int, str]
    ) -> processors.TemplateProcessing:
        """Returns this template as a post-processor of the `tokenizers` library."""
        parts = (self.prefix, self.separator, self.suffix)
        prefix, separator, suffix = ([vocab[index] for index in part] for part in parts)
        second = (f"{token}:{self.b_segment}" for token in ("$B", *suffix))
        return processors.TemplateProcessing(
            single=[*prefix, "$A", *suffix],
            pair=[*prefix, "$A", *separator, *second],
            special_tokens=[(vocab[index], index) for index in sorted(self.token_ids)],
        )
