"""Cutting a question's passage into windows, and finding the answer in the windows' logits."""

import functools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from bert_jax.data.inputs import Input, build_input, window_starts
from bert_jax.data.labelled.squad import Question
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base import Example, Logits, Setup
from bert_jax.tokenization import Tokenizer

# The bits of a token's target.
CANDIDATE, START, END = 1, 2, 4
N_BEST = 20
_NO_SPAN = 1e6  # the null odds of a passage without a token; JSON has no infinity


class Span(NamedTuple):
    text: str
    start: int  # in characters of the passage
    end: int
    score: float  # the start and end logits, summed


class Answer(NamedTuple):
    text: str  # empty for no answer
    start: int | None = None
    end: int | None = None
    null_odds: float | None = None  # the score of no answer, less that of the best span
    n_best: tuple[Span, ...] = ()


def windows(record: int, question: Question, setup: Setup, training: bool) -> Iterator[Example]:
    data, (ids, offsets) = setup.inputs, _passage(setup.tokenizer, question.context)
    # However long the question, half of a window is left for the passage.
    asked = setup.tokenizer.encode_ids([question.question])[0]
    room = setup.length - setup.tokenizer.template.pair_size
    asked = asked[: min(data.max_question_length, room // 2)]
    room -= len(asked)
    gold = _gold_tokens(question, offsets) if training and question.answers else None
    for start in window_starts(len(ids), room, data.window_step):
        window = build_input(setup.tokenizer, asked, ids[start : start + room], setup.length)
        targets = _targets(window, start, gold, setup) if training else None
        yield Example((window,), targets=targets, record=record, window_start=start)


def best_answer(
    question: Question, scored: Sequence[tuple[Example, Logits]], setup: Setup
) -> Answer:
    """Returns the best span in any of the windows, cut from the passage as it was written."""
    _, offsets = _passage(setup.tokenizer, question.context)
    spans, nulls = [], []
    for example, logits in scored:
        [window] = example.inputs
        nulls.append(float(logits[_null_position(window, setup)].sum()))
        passage, longest = logits[_passage_slice(window, setup)], setup.inputs.max_answer_length
        for first, last, score in _top_spans(passage, longest):
            start = offsets[example.window_start + first, 0]
            end = offsets[example.window_start + last, 1]
            # A tokenizer that strips accents leaves a last letter's marks out of its offsets.
            while end < len(question.context) and _is_mark(question.context[end]):
                end += 1
            text = question.context[start:end]
            # A SentencePiece token includes the space before it.
            start += len(text) - len(text.lstrip())
            if text := text.strip():
                spans.append(Span(text, int(start), int(start) + len(text), score))
    distinct: dict[str, Span] = {}
    for span in sorted(spans, key=lambda span: -span.score):
        distinct.setdefault(span.text, span)
    if not (n_best := tuple(distinct.values())[:N_BEST]):
        return Answer("", null_odds=_NO_SPAN)
    return Answer(*n_best[0][:3], min(nulls) - n_best[0].score, n_best)


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _top_spans(logits: Logits, longest: int) -> Iterator[tuple[int, int, float]]:
    first = np.arange(len(logits))[:, None]
    first, last = np.broadcast_arrays(first, first + np.arange(min(longest, len(logits))))
    first, last = first[last < len(logits)], last[last < len(logits)]
    scores = logits[first, 0] + logits[last, 1]
    best = np.argpartition(-scores, N_BEST)[:N_BEST] if len(scores) > N_BEST else range(len(scores))
    for index in best:
        yield first[index], last[index], float(scores[index])


@functools.lru_cache(maxsize=4)  # Neighbouring questions share their passage.
def _passage(tokenizer: Tokenizer, context: str) -> tuple[list[int], Int[np.ndarray, "tokens 2"]]:
    encoded = tokenizer.encode(context)
    return encoded.ids, np.array(encoded.offsets, int).reshape(-1, 2)


def _gold_tokens(question: Question, offsets: Int[np.ndarray, "tokens 2"]) -> tuple[int, int]:
    text, start = (question.answers or ())[0]
    if start is None or start < 0 or not question.context.startswith(text, start):
        raise InputError(
            f"{question.where}: the answer {text!r} is not at its answer_start ({start}), which "
            "counts characters of the context from 0."
        )
    start += len(text) - len(text.lstrip())
    inside = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < start + len(text.strip())))
    if not len(inside):
        raise InputError(f"{question.where}: the answer {text!r} has no token.")
    return inside[0], inside[-1]


def _targets(
    window: Input, window_start: int, gold: tuple[int, int] | None, setup: Setup
) -> Int[np.ndarray, " s"]:
    targets, null = np.zeros(len(window), np.int8), _null_position(window, setup)
    passage = _passage_slice(window, setup)
    targets[passage] = targets[null] = CANDIDATE
    first, last = (token - window_start + passage.start for token in gold or (-1, -1))
    if gold is None or first < passage.start or last >= passage.stop:
        first = last = null
    targets[first] |= START
    targets[last] |= END
    return targets


def _passage_slice(window: Input, setup: Setup) -> slice:
    return setup.tokenizer.template.text_slices(len(window), window.b_start)[1]


def _null_position(window: Input, setup: Setup) -> int:
    """Returns the position for "no answer": `[CLS]`, or the last in a left-to-right model."""
    return len(window) - 1 if setup.config.model.direction == "left_to_right" else 0
