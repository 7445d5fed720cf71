"""Tagged sentences, from a table whose rows hold words with tags, or a text with spans."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bert_jax.data.labelled import character_spans, conll, tag_columns
from bert_jax.data.labelled.roles import Roles
from bert_jax.data.labelled.rows import Row, column_name
from bert_jax.data.labelled.splits import Source
from bert_jax.data.labelled.tag_tables import TEXT_NAMES, open_tagged
from bert_jax.errors import InputError

_SPAN_NAMES = ("spans", "entities", "label", "labels")


class Sentence(NamedTuple):
    where: str
    words: tuple[str, ...]
    tags: tuple[str, ...] | None = None
    document: int | None = None  # None if the data does not mark documents
    text: str | None = None  # that the words were split from


def read_sentences(
    source: Source,
    tag_column: str | None = None,
    word_column: str | None = None,
    labelled: bool = True,
) -> Iterator[Sentence]:
    """Yields the sentences. A column is given by its name, or by its number from 1."""
    roles = Roles(open_tagged(source, word_column), source)
    if not roles.sample:
        return
    lists = {name: own for name in roles.columns if (own := _word_lists(roles, name))}
    words = _stated(roles, "word", word_column) or tag_columns.word_column(roles, lists, labelled)
    tags = _stated(roles, "label", tag_column, required=labelled)
    if words is None or words not in lists:
        yield from _from_texts(roles, words, tags, labelled)
        return
    if tags == words:
        raise InputError(f"{source}: column {words} holds its words. See data.word_column.")
    roles.take("words", words)
    tags = tags if tag_column else tag_columns.tag_column(roles, lists, words, labelled)
    is_settled = tags in lists and (tag_column or source.old_rules)
    if not (is_settled or tag_columns.holds_entities(lists.get(str(tags), []))):
        spans = [name for name in _span_columns(roles) if name == tags or not tag_column]
        if spans and "text" in roles.columns:
            roles.release(words)
            yield from _from_texts(roles, "text", tags if tag_column else None, labelled)
            return
        if spans and labelled:
            raise InputError(
                f"{source} has {spans[0]}, but no text whose characters its spans count. Give a "
                "list with a tag for each word, and name it in data.label_column."
            )
    roles.take("tags", str(tags))
    yield from (_from_lists(row, words, tags) for row in roles.rows(labelled))


def _word_lists(roles: Roles, name: str) -> list[list[Any]]:
    """Returns a column's first cells, if they are lists with a plain value for each word."""
    lists = [cell for row in roles.sample if isinstance(cell := row.values.get(name), list)]
    items = [item for cell in lists for item in cell]
    return lists if items and not any(isinstance(x, list | tuple | dict) for x in items) else []


def _stated(roles: Roles, kind: str, column: str | None, required: bool = True) -> str | None:
    if column is None:
        return None
    by_number = {str(number): name for number, name in enumerate(roles.columns, 1)}
    name = column_name(column)
    if (found := name if name in roles.columns else by_number.get(name)) is None and required:
        raise InputError(
            f"data.{kind}_column is {column}, but {roles.source} has the columns "
            f"{', '.join(roles.columns)}."
        )
    return found


def _from_lists(row: Row, word_column: str, tag_column: str | None) -> Sentence:
    where, words, tags = row.where, row.values.get(word_column), row.values.get(str(tag_column))
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise InputError(f"{where}: {word_column} should be a list of words, not {words!r:.80}.")
    if tags is not None and not isinstance(tags, list):
        raise InputError(f"{where}: its tags should be a list, not {tags!r:.80}.")
    if tags and all(type(tag) is int for tag in tags):
        raise InputError(
            f"{where}: its tags are numbers, which do not say where entities begin and end. Write "
            "their names, or save the data as Parquet with `datasets`, which keeps them."
        )
    if tags is None or None in tags or "" in tags:
        return Sentence(where, tuple(words), document=row.document)
    if len(tags) != len(words):
        raise InputError(f"{where}: {len(words)} words, but {len(tags)} tags.")
    if tags and len(str(tags[0]).split(" ")) == len(words[0].split(" ")) > 2:
        raise InputError(
            f"{where}: the line holds a whole sentence. Write one word on each line, or records "
            "with a list of tokens and a list of tags."
        )
    return Sentence(where, tuple(words), tuple(map(str, tags)), row.document)


def _from_texts(
    roles: Roles, stated_text: str | None, spans: str | None, labelled: bool
) -> Iterator[Sentence]:
    if (text := roles.take("text", *([stated_text] if stated_text else TEXT_NAMES))) is None:
        raise InputError(
            f"{roles.source} has the columns {', '.join(roles.columns)}. It needs a list of "
            "tokens, a text with spans, or a word in each row with a sentence_id. If one of them "
            "holds the words or the text, name it in data.word_column."
        )
    if len(found := [spans] if spans else _span_columns(roles)) > 1 and labelled:
        raise InputError(
            f"{roles.source} has spans in {' and in '.join(found)}. Give the column to learn in "
            "data.label_column."
        )
    spans = roles.take("entities", *found, *_SPAN_NAMES) if labelled else None
    own_tokens = [row.values["tokens"] for row in roles.sample if row.values.get("tokens")]
    has_places = own_tokens and all(isinstance(x, list) and type(x[0]) is dict for x in own_tokens)
    tokens = roles.take("words", "tokens") if has_places else None
    for row in roles.rows(labelled):
        yield Sentence(row.where, *character_spans.words_and_tags(row, text, spans, tokens))


def _span_columns(roles: Roles) -> list[str]:
    return [
        name
        for name in roles.free()
        if any(character_spans.listed_spans(row.values.get(name)) for row in roles.sample)
    ]


def conll_text(sentences: Sequence[Sentence], predicted: Sequence[Sequence[str]]) -> str:
    """Returns lines for conlleval: a word, its gold tag if it has one, and the predicted tag."""
    cells = itertools.chain(*(s.words + (s.tags or ()) for s in sentences), *predicted)
    separator = "\t" if any(" " in cell for cell in cells) else " "
    blocks, document = [], None
    for sentence, tags in zip(sentences, predicted, strict=True):
        columns = [sentence.words, *([sentence.tags] if sentence.tags else []), tags]
        if sentence.document != document:
            blocks.append(separator.join([conll.DOCUMENT_START, *"O" * (len(columns) - 1)]) + "\n")
            document = sentence.document
        blocks.append("".join(separator.join(row) + "\n" for row in zip(*columns, strict=True)))
    return "\n".join(blocks)
