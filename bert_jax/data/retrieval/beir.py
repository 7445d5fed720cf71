"""Reading a folder in BEIR's layout: corpus.jsonl, queries.jsonl and qrels/SPLIT.tsv."""

import array
import hashlib
import json
import logging
from collections.abc import Collection, Iterator

import numpy as np

from bert_jax.data.labelled.rows import Row
from bert_jax.data.labelled.splits import SPLIT_NAMES, Layout, NoSuchSplit, Source, table_named
from bert_jax.data.labelled.tables import read_table
from bert_jax.data.retrieval.queries import Corpus, Passage, Query, refuse_repeated_id
from bert_jax.errors import InputError
from bert_jax.storage import files

log = logging.getLogger(__name__)

_JUDGEMENTS = "qrels"
_IDS = ("_id", "id", "docid", "doc_id", "qid", "query_id")
_QUERY_IDS, _DOCUMENT_IDS = ("query-id", "query_id", "qid"), ("corpus-id", "corpus_id", "doc_id")
_GRADES = ("score", "relevance", "rel")
LENIENT_HINT = "To score it as trec_eval would, set data.lenient=True."


class BeirLayout(Layout):
    """In BEIR's layout a split is its file of judgements. Any other folder has tables."""

    def find(self, name: str, split: str, encoding: str = "utf-8", alone: bool = True) -> Source:
        if name.startswith("tfds:") or not (folder := files.as_input(name) / _JUDGEMENTS).is_dir():
            return super().find(name, split, encoding, alone)
        found = (table_named(folder, stem, encoding) for stem in SPLIT_NAMES[split])
        if (source := next(filter(None, found), None)) is None:
            present = ", ".join(path.name for path in files.list_dir(folder)) or "nothing"
            raise NoSuchSplit(f"{folder} has no {split} split. It has {present}.")
        return source


def is_beir(source: Source) -> bool:
    return source.path.parent.name == _JUDGEMENTS


class CorpusFile(Corpus):
    """A table of documents, which is streamed. Opening it reads and checks it once."""

    def __init__(self, source: Source, wanted: Collection[str] = ()) -> None:
        """It keeps the texts of the `wanted` ids in `kept`."""
        self._source, self.kept = source, {}
        digest, hashes = hashlib.sha256(), array.array("q")
        for name, text in self:
            digest.update(json.dumps([name, text]).encode())
            hashes.append(hash(name))
            if name in wanted:
                self.kept[name] = text
        self.fingerprint, self.size = digest.hexdigest()[:16], len(hashes)
        if not self.size:
            raise InputError(f"{source} has no documents.")
        ordered = np.sort(hashes)  # A hash takes 8 bytes, where a set of the ids would take 100.
        if repeated := set(ordered[1:][ordered[1:] == ordered[:-1]].tolist()):
            places: dict[str, str] = {}
            for where, name, _ in _texts(source):
                if hash(name) in repeated:
                    refuse_repeated_id(places, name, where)

    def __str__(self) -> str:
        return str(self._source)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return ((name, text) for _, name, text in _texts(self._source))


def read_beir(judgements: Source, lenient: bool = False) -> list[Query]:
    """Returns the judged queries. `lenient` allows judged documents that the corpus lacks."""
    judged = _read_judgements(judgements)
    queries_file, places, texts = _beside(judgements, "queries"), dict[str, str](), {}
    for where, name, text in _texts(queries_file):
        refuse_repeated_id(places, name, where)
        texts[name] = text
    for name, documents in judged.items():
        if not texts.get(name):
            [(where, _), *_] = documents.values()
            problem = "is empty" if name in texts else "is not"
            raise InputError(f"{where}: the query {name!r} {problem} in {queries_file}.")

    wanted = {name for documents in judged.values() for name in documents}
    corpus = CorpusFile(_beside(judgements, "corpus"), wanted)
    absent = [
        f"{where}: the document {name!r} is not in {corpus}."
        for documents in judged.values()
        for name, (where, _) in documents.items()
        if name not in corpus.kept
    ]
    if absent:
        message = f"{absent[0]} {len(absent):,} judgement(s) name a document that is not."
        if not lenient:
            raise InputError(f"{message} {LENIENT_HINT}")
        log.warning(f"{message} They count as never found.")
    return [
        Query(
            next(iter(documents.values()))[0],
            name,
            texts[name],
            tuple(Passage(x, corpus.kept.get(x), grade) for x, (_, grade) in documents.items()),
            corpus,
        )
        for name, documents in judged.items()
    ]


def _read_judgements(source: Source) -> dict[str, dict[str, tuple[str, float]]]:
    """Returns the place and the grade of each judgement, by query and by document."""
    kinds = (_QUERY_IDS, _DOCUMENT_IDS, _GRADES)
    table = read_table(source, sum(kinds, ()), headerless=[names[0] for names in kinds])
    query, document, grade = (table.first_of(*names) for names in kinds)
    if not (query and document and grade):
        raise InputError(
            f"{source} has the columns {', '.join(table.columns)}, and needs query-id, corpus-id "
            "and score."
        )
    judged: dict[str, dict[str, tuple[str, float]]] = {}
    for row in table.rows:
        own, name, value = (
            judged.setdefault(_id(row, query), {}),
            _id(row, document),
            row.number(grade),
        )
        where, known = own.setdefault(name, (row.where, value))
        if known != value:
            raise InputError(f"{row.where}: {name!r} has another grade for this query at {where}.")
    return judged


def _beside(judgements: Source, stem: str) -> Source:
    folder = judgements.path.parent.parent
    if (source := table_named(folder, stem, judgements.encoding)) is None:
        raise InputError(f"{folder} has {_JUDGEMENTS}, but no {stem}.jsonl.")
    return source


def _texts(source: Source) -> Iterator[tuple[str, str, str]]:
    """Yields each row's place, id and text. A title goes before the text, with a space."""
    table = read_table(source, (*_IDS, "text"))
    column, body = table.first_of(*_IDS), table.first_of("text", "contents", "query")
    if column is None or body is None:
        found = ", ".join(table.columns) or "none"
        raise InputError(f"{source} needs the columns _id and text. It has {found}.")
    for row in table.rows:
        has_title = row.values.get("title") is not None
        title = row.text("title") if has_title else ""
        text = "" if has_title and row.values.get(body) is None else row.text(body)
        yield row.where, _id(row, column), f"{title} {text}".strip()


def _id(row: Row, column: str) -> str:
    """An id is text, so 7, 007 and 7.0 are three ids."""
    if not (name := row.text(column).strip()):
        raise InputError(f"{row.where}: {column} is empty.")
    return name
