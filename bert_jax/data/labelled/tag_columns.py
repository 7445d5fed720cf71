"""Which columns of a tagged file hold the words and the tags, when no key names them."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from bert_jax.data.labelled import conll
from bert_jax.data.labelled.roles import Roles
from bert_jax.errors import InputError

Lists = Mapping[str, list[list[Any]]]  # By column, the cells of each of the first sentences.

_USUAL_NAMES = ("ner", "ner_tags", "tags", "labels", "tag", "label")
_ENTITY_TAG = re.compile(r"[OBI]|[BIMESWLU][-_].+")
_CHUNK_TAG = re.compile(r"O|[BIES]-(NP|VP|PP|ADJP|ADVP|SBAR|PRT|CONJP|INTJ|LST|UCP)")


def word_column(roles: Roles, lists: Lists) -> str | None:
    if named := next((name for name in (*conll.WORD_NAMES, "text") if name in lists), None):
        return named
    if "1" not in lists:
        return None
    if len(lists) > 2 and conll.counts_words(lists["1"]):
        return "2"
    if roles.source.old_rules or len(lists) == 1:
        return "1"
    if _holds_entities(lists["1"]) and not _holds_entities(lists["2"]):
        return "2"
    longer = [cells for cells in lists["1"] if len(cells) > 1]
    if len(lists) > 2 and longer and all(len(set(cells)) == 1 for cells in longer):
        raise InputError(
            f"{roles.source}: column 1 is the same all through a sentence, so it holds no words. "
            "Give their column's number in data.word_column."
        )
    return "1"


def tag_column(roles: Roles, lists: Lists, words: str, labelled: bool) -> str | None:
    """Returns the entities' column, or else the only column of tags. It refuses to choose."""
    others = [name for name in roles.free() if name in lists]
    usual = [name for name in _USUAL_NAMES if name in others]
    if roles.source.old_rules:
        last = [name for name in roles.columns[-1:] if name.isdecimal() and name != words]
        return next(iter([*usual, *({"upos"} & set(others)), *last]), None)
    named = [name for name in others if not _mostly(lists[name], lambda x: type(x) is int)]
    chunks = [name for name in named if _holds_chunks(lists[name])]
    entities = [name for name in named if name not in chunks and _holds_entities(lists[name])]
    plain = [name for name in named if _may_hold_tags(lists[name], lists[words])]
    for names in (
        [name for name in named if name in entities or name in usual],
        usual,
        chunks,
        [name for name in named if name == "upos"],
        plain,
        named[-1:],
    ):
        if len(names) > 1 and labelled:
            shown = (f"{name} ({', '.join(_some_tags(lists[name]))})" for name in names)
            raise InputError(
                f"{roles.source} has several columns of tags: {' and '.join(shown)}. Give the one "
                "to learn in data.label_column."
            )
        if names:
            return names[0]
    return None


def _mostly(sentences: list[list[Any]], holds: Callable[[Any], object]) -> bool:
    return 2 * sum(bool(holds(x)) for own in sentences for x in own) > sum(map(len, sentences))


def _holds_entities(sentences: list[list[Any]]) -> bool:
    return _mostly(sentences, lambda cell: _ENTITY_TAG.fullmatch(str(cell)))


def _holds_chunks(sentences: list[list[Any]]) -> bool:
    """Returns whether the tags mark phrases, as the third column of CoNLL-2003 does."""
    tags = {str(cell) for own in sentences for cell in own}
    return tags != {"O"} and all(map(_CHUNK_TAG.fullmatch, tags))


def _may_hold_tags(sentences: list[list[Any]], words: list[list[Any]]) -> bool:
    """Returns False for a column of numbers, of lemmas, or of one value throughout."""
    cells, texts = ([str(x).lower() for own in side for x in own] for side in (sentences, words))
    is_lemma = 2 * sum(map(str.__eq__, cells, texts)) >= len(cells)
    return len(set(cells)) > 1 and not is_lemma and not all(map(str.isdecimal, cells))


def _some_tags(sentences: list[list[Any]]) -> list[str]:
    return list(dict.fromkeys(str(cell) for own in sentences for cell in own))[:3]
