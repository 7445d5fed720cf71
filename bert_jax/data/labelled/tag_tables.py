"""Opening any file of tagged text as a table with a row for each sentence."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from bert_jax.data.labelled import conll
from bert_jax.data.labelled.printed_lists import parsed_list
from bert_jax.data.labelled.rows import Row, Table, column_name
from bert_jax.data.labelled.splits import Source
from bert_jax.data.labelled.tables import read_table, table_of_records
from bert_jax.storage.text import holds_json_records, read_lines

TEXT_NAMES = ("text", "data", "content", "sentence")
_SENTENCE_ID = re.compile(r"(sent(ence)?|doc(ument)?)[ _]?(#|id|idx|no|num(ber)?)?")


def open_tagged(source: Source, word_column: str | None) -> Table:
    stated = [column_name(word_column)] if word_column and not word_column.isdecimal() else []
    word_names = [*stated, *conll.WORD_NAMES]
    known, is_text = [*word_names, *TEXT_NAMES], not (source.has_records or source.is_sheet)
    if source.has_records or (is_text and holds_json_records(source.path, source.encoding)):
        table = table_of_records(source.records())
    elif is_text and _has_a_word_on_each_line(source, header := conll.find_header(source, known)):
        return conll.read_columns(source, header)
    else:
        table = read_table(source, known)
        table = table._replace(rows=map(_with_lists, table.rows))
    first = list(itertools.islice(table.rows, 1))
    rows, words = itertools.chain(first, table.rows), table.first_of(*word_names)
    ids = [name for name in table.columns if _SENTENCE_ID.fullmatch(name) and name != words]
    if ids and words and first and not isinstance(first[0].values.get(words), list):
        return Table([name for name in table.columns if name not in ids], _grouped(rows, ids))
    spaced = words or table.first_of(*TEXT_NAMES), table.first_of("ner_tags", "tags", "labels")
    if first and _have_as_many_words(*(first[0].values.get(str(name)) for name in spaced)):
        return Table(table.columns, (_split_at_spaces(row, spaced) for row in rows))
    return Table(table.columns, rows)


def _have_as_many_words(text: Any, tags: Any) -> bool:
    is_text = isinstance(text, str) and isinstance(tags, str)
    return is_text and len(text.split()) == len(tags.split()) > 1


def _split_at_spaces(row: Row, names: Iterable[str | None]) -> Row:
    return row._replace(values=row.values | {n: row.text(n).split() for n in names if n})


def _has_a_word_on_each_line(source: Source, header: conll.Header | None) -> bool:
    """Returns False for a table whose rows hold lists or texts, or name their sentence."""
    if header is None:
        _, first = next(read_lines(source.path, source.encoding), (0, ""))
        return source.old_rules or "\t" in first or ".csv" not in source.path.name.lower()
    if any(re.search(r"\[(\]|['\"\[{(].*\])", line) for line in header.lines_below):
        return False
    if set(header.names) & set(conll.WORD_NAMES):
        return not any(map(_SENTENCE_ID.fullmatch, header.names))
    is_spaced = header.delimiter is None and "\t" not in "".join(header.lines_below)
    has_texts = any(" " in line.strip() for line in header.lines_below)
    return (is_spaced and len(header.names) > 1) or not has_texts


def _with_lists(row: Row) -> Row:
    """Parses the cells that hold printed lists."""

    def parsed(name: str, cell: str) -> Any:
        is_one_word = name in ("word", "token", "form")
        return cell if is_one_word or (value := parsed_list(cell)) is None else value

    return row._replace(values={name: parsed(name, cell) for name, cell in row.values.items()})


def _grouped(rows: Iterator[Row], ids: list[str]) -> Iterator[Row]:
    """Joins rows of one word each into sentences. A blank id continues the sentence above."""
    current: dict[str, str] = {}

    def sentence_of(row: Row) -> dict[str, str]:
        current.update({name: value for name in ids if (value := row.label(name))})
        return dict(current)

    for _, group in itertools.groupby(rows, sentence_of):
        words = list(group)
        names = (name for name in words[0].values if name not in ids)
        yield Row(words[0].where, {name: [w.values.get(name) for w in words] for name in names})
