"""Reading a table of texts that belong together, with their hard negatives or their scores."""

import functools
import re
from collections.abc import Iterator, Sequence

from bert_jax.data.labelled.printed_lists import parsed_list
from bert_jax.data.labelled.roles import NO, YES, ColumnCheck, Roles
from bert_jax.data.labelled.rows import INDEX_COLUMNS, Row, as_number, column_name, label_text
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base.reading import missing_label
from bert_jax.tasks.supervised.text_tables import USUAL_TEXTS, Columns, Text, open_table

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
_FIRST_NEGATIVES = re.compile(r"(hard_)?neg(ative)?_?\d*")  # all that behavior_version 1 reads
_NEGATIVES = re.compile(
    r"(hard[ _-]?)?neg(ative)?s?([ _-]?(passage|text|doc|document|ctx|sentence)s?)?[ _-]?\d*"
)
_HOLDS_MORE_TEXTS = re.compile(
    r"(?<![a-z])(neg|negative|positive|distractor|wrong)s?(?![a-z])|^pos[_\d]|^(sent(ence)?|text)_?3"
)
_HOLDS_NO_TEXTS = re.compile(r".*(ids?|scores?|rank|index)[_\d]*")
_JUDGES_A_PAIR = re.compile(
    r"(?<![a-z])(label|score|sim|similar(ity)?|dup(licate)?|match(es)?|rel|relevan(t|ce)|relation"
    r"|related(ness)?|quality|paraphrase|target|class|judge?ment|rating|grade|gold|same)s?(?![a-z])"
)
_NO_MATCH = re.compile(r"contradict\w*|neutral|not?[ _-].+|non-?.+|irrelevant|negative|different")
_MATCH = (*YES, "entailment", "duplicate", "relevant", "match", "positive", "equivalent")


def open_pairs(source: Source, stated: Sequence[str] | None, score: str | None) -> Columns:
    """Training and dev tables often differ, so the usual names are tried after the stated."""
    pairs = [tuple(map(column_name, stated or ())), *_PAIRS]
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
    names = [column_name(score)] if score else SCORES
    if source.old_rules:
        names = [name for name in names if score or name != "is_duplicate"]
    elif source.use == "train":  # Every row counts as a match there, so no score is read.
        return Columns(roles, pair, None)
    return Columns(roles, pair, roles.take("score", *names))


def read_pairs(columns: Columns, stated_score: str | None, labelled: bool) -> Iterator[Text]:
    """Yields a record for each positive of each row."""
    roles, (anchor, positive), score = columns
    is_training, is_old = roles.source.use == "train", roles.source.old_rules
    pattern = _FIRST_NEGATIVES if is_old else _NEGATIVES
    negatives = roles.take_all("negatives", filter(pattern.fullmatch, roles.free()))
    index_column = roles.take("id", *INDEX_COLUMNS, "id")
    checks: list[ColumnCheck] = [_more_texts, functools.partial(_no_match, roles, stated_score)]
    for number, row in enumerate(roles.rows(labelled, *(checks if is_training else ()))):
        if labelled and score and row.label(score) is None:
            raise missing_label(row.where)
        label = row.number(score) if labelled and score else None
        hard = [text for name in negatives for text in _texts(row, name, is_old) if text]
        partners = _texts(row, positive, is_old)
        if not partners or (is_training and not is_old and not all(partners)):
            raise InputError(f"{row.where} has no {positive}.")
        name = row.label(index_column) or str(number)
        for n, partner in enumerate(partners):
            texts = (row.text(anchor).strip(), partner, *hard)
            yield Text(row.where, f"{name}/{n}" if partners[1:] else name, texts, label)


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
    return f"judges each pair, but embed takes every training row for a match. {choose}"
