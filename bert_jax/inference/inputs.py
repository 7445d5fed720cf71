"""A user's text, or pair of texts, with what ties each token to it."""

from typing import NamedTuple

from bert_jax.data.inputs import Input, build_input
from bert_jax.errors import InputError
from bert_jax.tokenization import Encoding, Tokenizer

NO_TEXT = (0, 0)  # the offsets of [CLS] and [SEP]


class TextInput(NamedTuple):
    input: Input
    offsets: list[tuple[int, int]]  # in segment 1, into B
    word_starts: list[bool]


def text_input(
    tokenizer: Tokenizer, a: Encoding, b: Encoding | None, limit: int, truncate: bool, where: str
) -> TextInput:
    built = build_input(tokenizer, a.ids, None if b is None else b.ids, limit)
    if built.tokens_cut and not truncate:
        raise InputError(
            f"{where} has {limit + built.tokens_cut} tokens, and the model takes {limit}. Split "
            "the text, or allow cutting its end with truncate=True (--truncate in `features`)."
        )
    offsets, starts = [NO_TEXT], [False]
    for part, kept in ((a, built.b_start - 2), (b, len(built) - built.b_start - 1)):
        if part is not None:
            offsets += [*part.offsets[:kept], NO_TEXT]
            starts += [*part.word_starts[:kept], False]
    return TextInput(built, offsets, starts)
