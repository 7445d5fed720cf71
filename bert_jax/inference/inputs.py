"""Turning a user's texts into inputs that the model can take, and checking layer numbers."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.data.inputs import Input, build_input
from bert_jax.data.prompts import QUERY_PROMPT
from bert_jax.errors import InputError
from bert_jax.model import Architecture

log = logging.getLogger(__name__)

NO_TEXT = (0, 0)  # the offsets of [CLS] and [SEP]


class TextInput(NamedTuple):
    input: Input
    offsets: list[tuple[int, int]]  # into the text or, for its pair's tokens, into that
    word_starts: list[bool]


class InputBuilder:
    """Builds a model's inputs. A text that is too long is an error, or is cut and counted."""

    def __init__(
        self,
        model: SavedModel,
        truncate: bool,
        for_sentences: bool = False,
        prompt_name: str | None = None,
    ) -> None:
        """With `for_sentences`, a model that states a length for `embed` cuts texts to it."""
        arch = model.module.arch
        stated = (prompt_name == QUERY_PROMPT and arch.embed_query_length) or arch.embed_length
        stated = stated if for_sentences else None
        self._model, self._truncate, self._longest = model, truncate or bool(stated), 0
        self.limit = min(stated or model.max_length, model.max_length)
        self.texts = self.texts_cut = 0

    def from_ids(self, a: Sequence[int], b: Sequence[int] | None, where: str) -> Input:
        """`where` names the text in errors."""
        built = build_input(self._model.tokenizer, a, b, self.limit)
        if built.tokens_cut and not self._truncate:
            raise InputError(
                f"{where} has {self.limit + built.tokens_cut} tokens, and "
                f"{limit_reason(self._model)}. Split the text, or allow cutting it with "
                "truncate=True (--truncate in `features`)."
            )
        self.texts += 1
        self.texts_cut += built.tokens_cut > 0
        self._longest = max(self._longest, len(built))
        return built

    def from_text(self, a: str, b: str | None, where: str) -> TextInput:
        """Returns the input with its tokens' offsets, which takes several times as long."""
        tokenizer = self._model.tokenizer
        texts = [tokenizer.encode(text) for text in (a, b) if text is not None]
        built = self.from_ids(texts[0].ids, None if b is None else texts[1].ids, where)
        offsets, starts = [NO_TEXT] * len(built), [False] * len(built)
        places = tokenizer.template.text_slices(len(built), built.b_start)
        for text, place in zip(texts, places, strict=False):
            kept = min(place.stop - place.start, len(text.ids))
            place = slice(place.start, place.start + kept)
            offsets[place] = tokenizer.template.cut(text.offsets, kept)
            starts[place] = tokenizer.template.cut(text.word_starts, kept)
        return TextInput(built, offsets, starts)

    def log_warnings(self) -> None:
        if self.texts_cut:
            log.warning("Cut %d text(s) to %d tokens.", self.texts_cut, self.limit)
        warn_beyond_training(self._model, self._longest)


def limit_reason(model: SavedModel) -> str:
    """Returns a clause that says why the model takes no more than its `max_length`."""
    if model.max_length == model.module.arch.max_positions:
        return f"the model takes {model.max_length}"
    return (
        f"the model takes {model.max_length}: it was never trained on more, so the embeddings of "
        "later positions are untrained"
    )


def warn_beyond_training(model: SavedModel, length: int) -> None:
    """Rotary positions have no weights to leave untrained, but do not carry far beyond training."""
    if model.module.arch.positions == "rotary" and length > model.trained_length:
        log.warning(
            f"{model.source} reads {length} tokens here, but was trained on at most "
            f"{model.trained_length}. Rotary positions get worse beyond that."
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
