"""Reading entities from tags by conlleval's rules, for IOB1, IOB2, BIOES, BILOU and BMES alike."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from bert_jax.tasks.scores import Scores

OUTSIDE = "O"
_ENTITY_TAG = re.compile(r"([BIMESWLU])(?:[-_](.+))?")


class Chunk(NamedTuple):
    type: str
    first: int  # word
    stop: int


def is_entity_tag(tag: str) -> bool:
    return tag == OUTSIDE or bool(_ENTITY_TAG.fullmatch(tag))


def marks_entities(tags: Collection[str]) -> bool:
    """Returns whether the tags mark entities, unlike parts of speech or U and L for a case."""
    has_scheme = any(len(tag) > 1 or tag in "BI" for tag in tags) or set(tags) == {OUTSIDE}
    return has_scheme and all(map(is_entity_tag, tags))


def type_of(tag: str) -> str:
    return (match[2] or "") if (match := _ENTITY_TAG.fullmatch(tag)) else tag


def chunks(tags: Sequence[str]) -> list[Chunk]:
    found: list[Chunk] = []
    is_open = False
    for index, tag in enumerate(tags):
        if tag != OUTSIDE:
            if is_open and tag[0] in "IMEL" and found[-1].type == type_of(tag):
                found[-1] = found[-1]._replace(stop=index + 1)
            else:
                found.append(Chunk(type_of(tag), index, index + 1))
        is_open = tag[0] in "BIM"
    return found


def as_iob2(tags: Sequence[str]) -> tuple[str, ...]:
    converted = [OUTSIDE] * len(tags)
    for kind, first, stop in chunks(tags):
        suffix = f"-{kind}" if kind else ""
        converted[first:stop] = [f"B{suffix}", *[f"I{suffix}"] * (stop - first - 1)]
    return tuple(converted)


def chunks_by_sentence(sentences: Sequence[Sequence[str]]) -> set[tuple[int, Chunk]]:
    return {(number, chunk) for number, tags in enumerate(sentences) for chunk in chunks(tags)}


def entity_scores(gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> Scores:
    """Returns the scores by entity. One is right if its type and both of its ends are."""
    wanted, found = chunks_by_sentence(gold), chunks_by_sentence(predicted)
    right = 100 * len(wanted & found)
    return {
        "f1": 2 * right / max(1, len(wanted) + len(found)),
        "precision": right / max(1, len(found)),
        "recall": right / max(1, len(wanted)),
        "entities": len(wanted),
    }
