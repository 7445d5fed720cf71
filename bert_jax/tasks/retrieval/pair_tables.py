"""Reading a table of texts that belong together, with their hard negatives or their scores."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

from bert_jax.data.labelled.printed_lists import parsed_list
from bert_jax.data.labelled.roles import NO, YES, ColumnCheck, Roles
from bert_jax.data.labelled.rows import INDEX_COLUMNS, Row, as_number, column_name, label_text
from bert_jax.data.labelled.splits import Source
from bert_jax.data.retrieval.queries import Passage, Query, refuse_repeated_id
from bert_jax.errors import InputError
from bert_jax.tasks.retrieval.teacher_scores import TeacherColumns, numbers_in
from bert_jax.tasks.supervised.base.reading import missing_label
from bert_jax.tasks.supervised.text_tables import USUAL_TEXTS, open_table

SCORES = ("score", "similarity", "similarity_score", "label", "is_duplicate")
_POSITIVES = (
    "pos",
    "positive",
    "positives",
    "positive_passage",
    "positive_passages",
    "positive_ctxs",
)
_PAIRS = (
    *(("anchor", "positive"), ("query", "positive"), ("query", "passage"), ("sent0", "sent1")),
    *(("question", "answer"), ("query", "answer"), ("query", "document"), ("text", "positive")),
    *(names for names in USUAL_TEXTS if len(names) == 2),
    ("question", "passage"),
    *((first, second) for first in ("anchor", "query", "question") for second in _POSITIVES),
)
_LISTS = tuple(
    (first, second)
    for first in ("query", "question")
    for second in ("passages", "documents", "docs")
)
_GRADES = ("labels", "scores", "relevance")
_FIRST_NEGATIVES = re.compile(r"(hard_)?neg(ative)?_?\d*")  # all that behavior_version 1 reads
_NEGATIVES = re.compile(
    r"(hard[ _-]?)?neg(ative)?s?([ _-]?(passage|text|doc|document|ctx|sentence)s?)?[ _-]?\d*"
)
_HOLDS_MORE_TEXTS = re.compile(
    r"(?<![a-z])(neg|negative|positive|distractor|wrong)s?(?![a-z])|^pos[_\d]|^(sent(ence)?|text)_?3"
)
_HOLDS_NO_TEXTS = re.compile(r".*(ids?|scores?|rank|index)[_\d]*")
_SCORES_OF_A_SIDE = re.compile(r"(pos|neg)(itive|ative)?_scores?")  # a teacher's, and no verdict
_JUDGES_A_PAIR = re.compile(
    r"(?<![a-z])(label|score|sim|similar(ity)?|dup(licate)?|match(es)?|rel|relevan(t|ce)|relation"
    r"|related(ness)?|quality|paraphrase|target|class|judge?ment|rating|grade|gold|same)s?(?![a-z])"
)
_NO_MATCH = re.compile(r"contradict\w*|neutral|not?[ _-].+|non-?.+|irrelevant|negative|different")
_MATCH = (*YES, "entailment", "duplicate", "relevant", "match", "positive", "equivalent")


class PairColumns(NamedTuple):
    roles: Roles
    pair: Sequence[str]
    negatives: Sequence[str]
    score: str | None  # of the pair, or of each passage in its list
    stated_score: str | None
    teacher: TeacherColumns | None
    source: str | None


def open_pairs(
    source: Source,
    config: ConfigDict,
    needs_teacher: bool = False,
    source_column: str | None = None,
    is_graded: bool = False,
) -> PairColumns:
    """Gives the columns their roles. With `is_graded`, a score says how relevant a passage is."""
    roles, pair = _take_pair(source, config.data.text_columns, _LISTS if is_graded else ())
    pattern = _FIRST_NEGATIVES if source.old_rules else _NEGATIVES
    negatives = roles.take_all("negatives", filter(pattern.fullmatch, roles.free()))
    teacher = TeacherColumns.take(roles) if needs_teacher and negatives else None
    if source_column and not roles.take("source", column_name(source_column)):
        raise InputError(f"data.embed.source_column: {source} has no column {source_column}.")
    stated = config.data.label_column
    names = [column_name(stated)] if stated else SCORES + _GRADES * is_graded
    if source.old_rules:
        names = [name for name in names if stated or name != "is_duplicate"]
    elif teacher or (negatives if is_graded else source.use == "train"):
        names = []  # The columns themselves say which passages match.
    score, group = roles.take("score", *names), source_column and column_name(source_column)
    return PairColumns(roles, pair, negatives, score, stated, teacher, group)


def _take_pair(
    source: Source, stated: Sequence[str] | None, more: Sequence[tuple[str, str]]
) -> tuple[Roles, tuple[str, ...]]:
    """Training and dev tables often differ, so the usual names are tried after the stated."""
    pairs = [tuple(map(column_name, stated or ())), *_PAIRS, *more]
    roles = open_table(source, [name for names in pairs for name in names])
    fitting = [x for x in pairs if len(x) == 2 and set(x) <= set(roles.columns)]
    fitting = [
        x for x in dict.fromkeys(fitting) if source.old_rules or not roles.holds_verdicts(x[1])
    ]
    if not fitting:
        raise InputError(
            f"{source} has the columns {', '.join(roles.columns)}. Say which two hold a pair in "
            "data.text_columns."
        )
    pair = roles.take_all("pair", fitting[0])
    others = [x for x in fitting[1:] if set(x) - set(pair) <= set(roles.free())]
    if others and pair != pairs[0]:
        roles.refuse(
            f"{source}: the pair may be {','.join(pair)} or {','.join(others[0])}. Say which in "
            "data.text_columns."
        )
    return roles, pair


def read_pairs(columns: PairColumns, labelled: bool) -> Iterator[tuple[Query, float | None]]:
    """Yields each row as a query, with the pair's score if the table has one."""
    for row, query in _rows(columns, labelled, columns.roles.source.use == "train"):
        yield query, row.number(columns.score) if labelled and columns.score else None


def read_graded(
    source: Source, config: ConfigDict, labelled: bool, needs_teacher: bool
) -> list[Query]:
    """Returns each row as a query, whose passages have their grades."""
    columns = open_pairs(source, config, needs_teacher, is_graded=True)
    if labelled and not columns.score and tuple(columns.pair) in _LISTS and not columns.negatives:
        raise InputError(
            f"{source} does not say which {columns.pair[1]} are relevant, in `labels`."
        )
    queries, places = [], dict[str, str]()
    for row, query in _rows(columns, labelled, is_checked=True):
        if labelled and columns.score:
            grades = numbers_in(row, columns.score)
            if len(grades) != len(query.passages) or any(x % 1 and not 0 < x < 1 for x in grades):
                raise InputError(
                    f"{row.where}: {columns.score} must hold a grade for each of the row's "
                    f"{len(query.passages)} passage(s): a whole number, or one from 0 to 1."
                )
            graded = (x._replace(grade=g) for x, g in zip(query.passages, grades, strict=True))
            query = query._replace(passages=tuple(graded))
        refuse_repeated_id(places, query.id, row.where)
        queries.append(query)
    return queries


def _rows(columns: PairColumns, labelled: bool, is_checked: bool) -> Iterator[tuple[Row, Query]]:
    """The passages of the pair's second column are positives. Their ids are ROW/PLACE."""
    roles, (anchor, positive) = columns.roles, columns.pair
    is_old, index_column = roles.source.old_rules, roles.take("id", *INDEX_COLUMNS, "id")
    no_match = functools.partial(_no_match, roles, columns.stated_score)
    checks: list[ColumnCheck] = [_more_texts, no_match] if is_checked else []
    for number, row in enumerate(roles.rows(labelled, *checks)):
        if labelled and columns.score and row.values.get(columns.score) in (None, ""):
            raise missing_label(row.where)
        hard = [text for name in columns.negatives for text in _texts(row, name, is_old)]
        partners = _texts(row, positive, is_old)
        if not partners or (labelled and is_checked and not is_old and not all(partners)):
            raise InputError(f"{row.where} has no {positive}.")
        name = row.label(index_column) or str(number)
        scores = columns.teacher and columns.teacher.read(row, len(partners), hard)
        passages = tuple(
            Passage(f"{name}/{n}", text, float(n < len(partners)), scores[n] if scores else None)
            for n, text in enumerate([*partners, *filter(None, hard)])
        )
        source = row.text(columns.source) if columns.source else None
        yield row, Query(row.where, name, row.text(anchor).strip(), passages, source=source)


def _texts(row: Row, column: str, as_written: bool) -> list[str]:
    """Returns a cell's texts: one, or a list of texts or of passages with a title and a text."""
    cell = row.values.get(column)
    printed = parsed_list(cell) if isinstance(cell, str) and not as_written else None
    if isinstance(printed, list) and all(isinstance(item, str | dict) for item in printed):
        cell = printed
    if not isinstance(cell, list | dict):
        return [] if cell is None else [row.text(column).strip() if label_text(cell) else ""]
    texts = []
    for item in cell if isinstance(cell, list) else [cell]:
        title, text = (
            (item.get("title"), item.get("text")) if isinstance(item, dict) else ("", item)
        )
        if not isinstance(text, str):
            raise InputError(f"{row.where}: {column} should hold texts, not {item!r:.80}.")
        texts.append(f"{title or ''} {text}".strip())
    return texts


def _more_texts(name: str, values: list[str]) -> str | None:
    if not _HOLDS_MORE_TEXTS.search(name) or _HOLDS_NO_TEXTS.fullmatch(name):
        return None
    return "looks like further texts. Put negatives in `negatives`, and all positives in one list."


def _no_match(roles: Roles, stated_score: str | None, name: str, values: list[str]) -> str | None:
    if _SCORES_OF_A_SIDE.fullmatch(name):
        return None
    says_no = [x in NO or as_number(x) < 0 or bool(_NO_MATCH.fullmatch(x)) for x in values]
    is_score = name == column_name(stated_score or "?")
    if is_score or (_JUDGES_A_PAIR.search(name) and not _HOLDS_MORE_TEXTS.search(name)):
        is_label = len(values) > 1 or any(says_no)
    else:
        is_binary = len(values) > 1 and set(values) <= {*YES, *NO, "-1"}
        is_graded = all(-1 <= as_number(x) <= 5 for x in values) and any("." in x for x in values)
        words = (no and x not in NO and x[0] != "-" for x, no in zip(values, says_no, strict=True))
        is_label = is_binary or (is_graded and len(values) > 1) or (any(words) and len(values) < 6)
    if not is_label:
        return None
    matches = (x for x in values if x in _MATCH and (len(values) == 2 or not x.isdecimal()))
    choose = roles.how_to_choose_rows(name, next(matches, "VALUE"))
    return f"judges each pair, but here every row is taken for a match. {choose}"
