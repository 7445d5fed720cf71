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
_CHUNK_TAG = re.compile(r"O|[BIES]-(NP|VP|PP|ADJP|ADVP|SBAR|PRT|CONJP|INTJ|LST|UCP|[NPV]C)")
_WORD_ID = re.compile(r"[a-z]?\d+([-.]\d+)?")


def word_column(roles: Roles, lists: Lists, labelled: bool) -> str | None:
    """Returns the column with a usual name, or else the first that holds neither ids nor tags."""
    if named := next((name for name in (*conll.WORD_NAMES, "text") if name in lists), None):
        return named
    if "1" not in lists:
        return None
    if roles.source.old_rules:
        longer = [cells for cells in lists["1"][:20] if len(cells) > 1]
        return "2" if len(lists) > 2 and conll.counts_words(longer) else "1"
    last = len(lists) - (labelled or holds_entities(lists[str(len(lists))]))
    first = next((n for n in range(1, last + 1) if not _holds_ids(lists[str(n)])), 1)
    if first > 1 or len(lists) == 1:
        return str(first)
    if holds_entities(lists["1"]) and not holds_entities(lists["2"]):
        return "2"
    longer = [cells for cells in lists["1"] if len(cells) > 1]
    if len(lists) > 2 and longer and all(len(set(cells)) == 1 for cells in longer):
        raise InputError(
            f"{roles.source}: column 1 is the same all through a sentence, so it holds no words. "
            "Give their column's number in data.word_column."
        )
    return "1"


def tag_column(roles: Roles, lists: Lists, words: str, labelled: bool) -> str | None:
    """Returns the entities' column, or else the only column of tags. Several are an error."""
    others = [name for name in roles.free() if name in lists]
    usual = [name for name in _USUAL_NAMES if name in others]
    if roles.source.old_rules:
        last = [name for name in roles.columns[-1:] if name.isdecimal() and name != words]
        return next(iter([*usual, *({"upos"} & set(others)), *last]), None)
    leading = roles.columns[: roles.columns.index(words)]
    others = [name for name in others if not (name in leading and _holds_ids(lists[name]))]
    chunks = [name for name in others if _holds_chunks(lists[name])]
    entities = [name for name in others if name not in chunks and holds_entities(lists[name])]
    named = [name for name in usual if not _mostly(lists[name], lambda x: type(x) is int)]
    upos = [name for name in others if name == "upos"]
    varied = [name for name in others if _may_hold_tags(lists[name], lists[words])]
    # The first of these kinds that the file has holds the tags.
    for names in (sorted({*entities, *named}), usual, chunks, upos, varied, others[-1:]):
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


def _holds_ids(sentences: list[list[Any]]) -> bool:
    return all(_WORD_ID.fullmatch(str(cell)) for own in sentences for cell in own)


def holds_entities(sentences: list[list[Any]]) -> bool:
    return _mostly(sentences, lambda cell: _ENTITY_TAG.fullmatch(str(cell)))


def _holds_chunks(sentences: list[list[Any]]) -> bool:
    """Returns whether the tags mark phrases, as the third column of CoNLL-2003 does."""
    tags = {str(cell) for own in sentences for cell in own}
    return tags != {"O"} and all(map(_CHUNK_TAG.fullmatch, tags))


def _may_hold_tags(sentences: list[list[Any]], words: list[list[Any]]) -> bool:
    """Returns False for a column of lemmas, or of one value throughout."""
    cells, texts = ([str(x).lower() for own in side for x in own] for side in (sentences, words))
    is_lemma = 2 * sum(map(str.__eq__, cells, texts)) >= len(cells)
    return len(set(cells)) > 1 and not is_lemma


def _some_tags(sentences: list[list[Any]]) -> list[str]:
    return list(dict.fromkeys(str(cell) for own in sentences for cell in own))[:3]
