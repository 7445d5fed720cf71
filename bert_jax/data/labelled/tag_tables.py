"""Opening any file of tagged text as a table with a row for each sentence."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from bert_jax.data.labelled import conll
from bert_jax.data.labelled.label_sets import parsed_list
from bert_jax.data.labelled.rows import Row, Table, column_name
from bert_jax.data.labelled.splits import Source
from bert_jax.data.labelled.tables import read_table, table_of_records
from bert_jax.storage.text import holds_json_records, read_lines

TEXT_NAMES = ("text", "data", "content", "sentence")
_SENTENCE_ID = re.compile(r"sent(ence)?[ _]?(#|id|idx|no|num(ber)?)")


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
    sentence_id = next(filter(_SENTENCE_ID.fullmatch, table.columns), None)
    if sentence_id and words and first and not isinstance(first[0].values.get(words), list):
        return Table([c for c in table.columns if c != sentence_id], _grouped(rows, sentence_id))
    return Table(table.columns, rows)


def _has_a_word_on_each_line(source: Source, header: conll.Header | None) -> bool:
    """Returns False for a CSV or TSV whose rows hold lists, or say which sentence they are in."""
    if header is None:
        _, first = next(read_lines(source.path, source.encoding), (0, ""))
        return source.old_rules or "\t" in first or ".csv" not in source.path.name.lower()
    has_lists = re.search(r"\[(\]|['\"\[{(].*\])", header.next_line)
    return not has_lists and not any(map(_SENTENCE_ID.fullmatch, header.names))


def _with_lists(row: Row) -> Row:
    """Parses the cells that hold printed lists."""

    def parsed(name: str, cell: str) -> Any:
        is_one_word = name in ("word", "token", "form")
        return cell if is_one_word or (value := parsed_list(cell)) is None else value

    return row._replace(values={name: parsed(name, cell) for name, cell in row.values.items()})


def _grouped(rows: Iterator[Row], sentence_id: str) -> Iterator[Row]:
    """Joins rows of one word each into sentences. A blank id continues the sentence above."""
    current = None

    def sentence_of(row: Row) -> str | None:
        nonlocal current
        current = row.label(sentence_id) or current
        return current

    for _, group in itertools.groupby(rows, sentence_of):
        words = list(group)
        names = (name for name in words[0].values if name != sentence_id)
        yield Row(words[0].where, {name: [w.values.get(name) for w in words] for name in names})
