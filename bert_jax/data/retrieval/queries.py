"""A query with its judged passages, and the corpus that it is searched in."""

import abc
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from bert_jax.errors import InputError

Ranking = dict[str, float]  # the score of each passage that was found, by its id


class Passage(NamedTuple):
    id: str
    text: str | None  # None if the text is not there, or is not needed
    grade: float = 0.0  # of its relevance. Above 0, it is a positive.
    teacher: float | None = None  # a teacher's score


class Corpus(abc.ABC):
    fingerprint: str  # of its ids and texts
    size: int

    @abc.abstractmethod
    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Yields the id and the text of each passage."""

    def texts_of(self, ids: Collection[str]) -> dict[str, str]:
        return {name: text for name, text in self if name in ids}


@dataclasses.dataclass(repr=False)
class ListedCorpus(Corpus):
    """The passages of a table. It has no fingerprint of its own, since the queries hold them."""

    texts: dict[str, str]  # by id
    fingerprint: str = ""

    def __post_init__(self) -> None:
        self.size = len(self.texts)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self.texts.items())


class Query(NamedTuple):
    where: str
    id: str
    text: str
    passages: tuple[Passage, ...]  # those that are judged, or that a table lists with it
    corpus: Corpus | None = None
    candidates: tuple[Passage, ...] = ()  # those to rerank, with the retriever's best first
    source: str | None = None  # the data set that it comes from, in a table that mixes several

    @property
    def positives(self) -> list[Passage]:
        return [passage for passage in self.passages if passage.grade > 0]

    @property
    def grades(self) -> dict[str, float]:
        return {passage.id: passage.grade for passage in self.passages}


def merged(rows: Sequence[Query]) -> list[Query]:
    """Joins the rows that have the same query. A passage that is repeated keeps its best grade."""
    firsts: dict[str, Query] = {}
    passages: dict[str, dict[str | None, Passage]] = {}
    for row in rows:
        firsts.setdefault(row.text, row)
        own = passages.setdefault(row.text, {})
        for passage in row.passages:
            known = own.setdefault(passage.text, passage)
            own[passage.text] = known._replace(grade=max(known.grade, passage.grade))
    return [row._replace(passages=tuple(passages[text].values())) for text, row in firsts.items()]


def with_own_corpus(queries: Sequence[Query]) -> list[Query]:
    """Makes a corpus of all the queries' passages. A text has the id of its first place."""
    ids: dict[str | None, str] = {}
    renamed = [
        tuple(p._replace(id=ids.setdefault(p.text, p.id)) for p in query.passages)
        for query in queries
    ]
    corpus = ListedCorpus({name: text or "" for text, name in ids.items()})
    return [
        q._replace(passages=own, corpus=corpus) for q, own in zip(queries, renamed, strict=True)
    ]


def refuse_repeated_id(places: dict[str, str], name: str, where: str) -> None:
    """Records where an id was seen, unless it was seen before."""
    if name in places:
        raise InputError(f"{where}: the id {name!r} is repeated. It is also at {places[name]}.")
    places[name] = where
