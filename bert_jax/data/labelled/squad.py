"""Questions in SQuAD's JSON, or one to a record as TFDS and JSON Lines have them."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from bert_jax.data.labelled.roles import Roles
from bert_jax.data.labelled.splits import Source
from bert_jax.data.labelled.tables import table_of_records
from bert_jax.errors import InputError
from bert_jax.storage import limits
from bert_jax.storage.text import read_json_document, read_lines

# The fields of an article or a paragraph that do not pass on to its questions.
_NESTING = ("paragraphs", "qas", "id")


class GoldAnswer(NamedTuple):
    text: str
    start: int | None  # in characters


class Question(NamedTuple):
    where: str
    id: str
    question: str
    context: str
    answers: tuple[GoldAnswer, ...] | None = None  # empty: it has none. None: the file does not say


def read_questions(source: Source, labelled: bool = True) -> list[Question]:
    records = source.records() if source.has_records or _is_flat(source) else _nested(source)
    questions: dict[str, Question] = {}
    roles = Roles(table_of_records(records), source)
    for name in ("id", "question", "context", "answers"):
        roles.take(name, name)
    roles.take("answers", "is_impossible")
    for where, record, *_ in roles.rows(labelled):
        question = _question(where, record)
        if questions.setdefault(question.id, question) is not question:
            raise InputError(f"{where}: the id {question.id!r} is used twice.")
    return list(questions.values())


def _is_flat(source: Source) -> bool:
    """Returns whether the file begins with an array, or with a whole question on one line."""
    first = next((x for _, x in read_lines(source.path, source.encoding) if x.strip()), "")
    with contextlib.suppress(ValueError):
        if isinstance(record := limits.parse_json(first), dict):
            return "data" not in record
    return first.lstrip().startswith("[") or ".jsonl" in source.path.name.lower()


def _nested(source: Source) -> Iterator[tuple[str, dict[str, Any]]]:
    document = read_json_document(source.path, source.encoding)
    for a, article in enumerate(_field(document, "data", list, str(source))):
        if isinstance(article, dict) and "question" in article:  # As transformers' scripts take it.
            yield f"{source}: data[{a}]", article
            continue
        for p, paragraph in enumerate(_field(article, "paragraphs", list, f"{source}: data[{a}]")):
            where = f"{source}: data[{a}].paragraphs[{p}]"
            _field(paragraph, "context", str, where)
            around = {k: v for k, v in (article | paragraph).items() if k not in _NESTING}
            for q, record in enumerate(_field(paragraph, "qas", list, where)):
                _field(record, "question", str, f"{where}.qas[{q}]")
                yield f"{where}.qas[{q}]", {**around, **record}


def _question(where: str, record: dict[str, Any]) -> Question:
    answers = record.get("answers")
    if isinstance(answers, dict):  # a list for each field
        texts = _field(answers, "text", list, where)
        starts = _field(answers, "answer_start", list, where)
        if len(texts) != len(starts):
            raise InputError(f"{where}: {len(texts)} answer(s), but {len(starts)} start(s).")
        answers = [{"text": t, "answer_start": s} for t, s in zip(texts, starts, strict=True)]
    elif answers is not None:
        _field(record, "answers", list, where)
    if record.get("is_impossible") is True:
        if answers:
            raise InputError(f"{where}: is_impossible is true, but it has answers.")
        answers = []
    return Question(
        where,
        str(_field(record, "id", (str, int), where)),
        _field(record, "question", str, where),
        _field(record, "context", str, where),
        None if answers is None else tuple(_answer(answer, where) for answer in answers),
    )


def _answer(answer: Any, where: str) -> GoldAnswer:
    text = _field(answer, "text", str, where)
    if (start := answer.get("answer_start")) is None:
        return GoldAnswer(text, None)
    if not re.fullmatch(r"-?[0-9]{1,12}(\.0)?", str(start)):
        raise InputError(f"{where}: answer_start is {start!r}, not a whole number.")
    return GoldAnswer(text, int(float(start)))


def _field(holder: Any, name: str, kind: type | tuple[type, ...], where: str) -> Any:
    if not isinstance(holder, dict) or name not in holder:
        raise InputError(f'{where}: expected an object with "{name}", as in SQuAD.')
    if not isinstance(holder[name], kind):
        raise InputError(f'{where}: "{name}" cannot be a {type(holder[name]).__name__}.')
    return holder[name]
