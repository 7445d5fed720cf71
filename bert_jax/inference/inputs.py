"""A text, or a pair of texts, as the model reads it."""

import dataclasses

from bert_jax.errors import InputError
from bert_jax.tokenization import Encoding, Tokenizer

NO_TEXT = (0, 0)  # the offsets of [CLS] and [SEP]


@dataclasses.dataclass(frozen=True)
class Input:
    """`[CLS] A [SEP]` or `[CLS] A [SEP] B [SEP]`. Offsets in segment 1 refer to B."""

    ids: list[int]
    segments: list[int]
    offsets: list[tuple[int, int]]
    word_starts: list[bool]
    tokens_cut: int


def build_input(
    tokenizer: Tokenizer, a: Encoding, b: Encoding | None, limit: int, truncate: bool, where: str
) -> Input:
    """If it may, it cuts an overlong input at the end of its longer side."""
    parts = [a] if b is None else [a, b]
    room, total = limit - 1 - len(parts), sum(len(part.ids) for part in parts)
    if total > room and not truncate:
        raise InputError(
            f"{where} has {total + limit - room} tokens, and the model takes {limit}. Split the "
            "text, or allow cutting its end with truncate=True (--truncate in `features`)."
        )
    kept_of_a = min(len(a.ids), max(room - (total - len(a.ids)), (room + 1) // 2))
    ids, segments, offsets, starts = [tokenizer.cls_id], [0], [NO_TEXT], [False]
    for segment, (part, kept) in enumerate(zip(parts, (kept_of_a, room - kept_of_a), strict=False)):
        ids += [*part.ids[:kept], tokenizer.sep_id]
        offsets += [*part.offsets[:kept], NO_TEXT]
        starts += [*part.word_starts[:kept], False]
        segments += [segment] * (len(ids) - len(segments))
    return Input(ids, segments, offsets, starts, max(0, total - room))
