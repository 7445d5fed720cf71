"""What a user asks a model about: texts, with what ties each token to them, and layers."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from bert_jax.data.inputs import Input, build_input
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.tokenization import Encoding, Tokenizer

log = logging.getLogger(__name__)

NO_TEXT = (0, 0)  # the offsets of [CLS] and [SEP]


class TextInput(NamedTuple):
    input: Input
    offsets: list[tuple[int, int]]  # from B's first token on, into B
    word_starts: list[bool]


def input_of(
    tokenizer: Tokenizer, limit: int, a: str, b: str | None, truncate: bool, where: str
) -> TextInput:
    """`where` names the text in errors."""
    pair = None if b is None else tokenizer.encode(b)
    return text_input(tokenizer, tokenizer.encode(a), pair, limit, truncate, where)


def text_input(
    tokenizer: Tokenizer, a: Encoding, b: Encoding | None, limit: int, truncate: bool, where: str
) -> TextInput:
    built = build_input(tokenizer, a.ids, None if b is None else b.ids, limit)
    _check_fits(built, limit, truncate, where)
    offsets, starts = [NO_TEXT] * len(built), [False] * len(built)
    places = tokenizer.template.text_slices(len(built), built.b_start)
    for text, place in zip([a] if b is None else [a, b], places, strict=False):
        kept = min(place.stop - place.start, len(text.ids))
        place = slice(place.start, place.start + kept)
        offsets[place], starts[place] = text.offsets[:kept], text.word_starts[:kept]
    return TextInput(built, offsets, starts)


def plain_inputs(
    tokenizer: Tokenizer, limit: int, texts: Sequence[str], truncate: bool, first: int
) -> list[Input]:
    """Without offsets, which is several times as fast. Errors number the texts from `first`."""
    inputs = [build_input(tokenizer, ids, None, limit) for ids in tokenizer.encode_ids(texts)]
    for number, built in enumerate(inputs, first):
        _check_fits(built, limit, truncate, f"Text {number}")
    if cut := sum(built.tokens_cut > 0 for built in inputs):
        log.warning("Cut %d text(s) to %d tokens.", cut, limit)
    return inputs


def _check_fits(built: Input, limit: int, truncate: bool, where: str) -> None:
    if built.tokens_cut and not truncate:
        raise InputError(
            f"{where} has {limit + built.tokens_cut} tokens, and the model takes {limit}. Split "
            "the text, or allow cutting its end with truncate=True (--truncate in `features`)."
        )


def layer_numbers(
    arch: Architecture, layers: Iterable[int] | int | Literal["all"] | None
) -> list[int]:
    last = arch.num_layers
    if layers is None or (isinstance(layers, str) and layers == "all"):
        return [] if layers is None else list(range(last + 1))
    numbers: list[Any] = list(layers) if isinstance(layers, Iterable) else [layers]
    arch.check_layers(numbers, "layers")
    return [int(number) for number in numbers]
