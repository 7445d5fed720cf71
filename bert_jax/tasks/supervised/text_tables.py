"""Reading a table whose rows are a text or a pair, each with a label."""

import itertools
import logging
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from ml_collections import ConfigDict

from bert_jax.data.inputs import Input, build_input
from bert_jax.data.labelled import label_checks
from bert_jax.data.labelled.copies import text_key
from bert_jax.data.labelled.splits import Layout, Source
from bert_jax.data.labelled.tables import INDEX_COLUMNS, Row, Table, read_table
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base.reading import Reading, checked_strings, missing_label
from bert_jax.tasks.supervised.base.setup import Setup

log = logging.getLogger(__name__)

USUAL_TEXTS = (
    *(("text", "text_pair"), ("text_a", "text_b"), ("text1", "text2"), ("sentence1", "sentence2")),
    *(("premise", "hypothesis"), ("question1", "question2"), ("question", "sentence")),
    *(("text",), ("sentence",)),
)
_USUAL_LABELS = ("label", "labels", "gold_label", "class", "category", "target", "score")
ROW_NUMBERS = ("", "id", "unnamed: 0", *INDEX_COLUMNS)


class Text(NamedTuple):
    where: str
    id: str
    texts: tuple[str, ...]  # A, or A and B
    label: Any = None  # a name, or a number in a regression


class TextTables(Reading[Text]):
    layout = Layout((r"{}\.(csv|tsv|jsonl)", r"{}\.(json|txt)"))
    _id_columns: ClassVar[tuple[str, ...]] = (*INDEX_COLUMNS, "id")

    def read_records(self, source: Source, config: ConfigDict, labelled: bool) -> list[Text]:
        records = list(self._records(source, config, labelled))
        if source.tfds_split and all(record.id.isdecimal() for record in records):
            records.sort(key=lambda record: int(record.id))  # TFDS shuffles.
        if empty := [record.where for record in records if not all(map(str.strip, record.texts))]:
            log.warning(f"{len(empty):,} of {len(records):,} rows lack a text, first {empty[0]}.")
        label_checks.check_last_is_no_total(records, config)
        return records

    def stream(self, source: Source, config: ConfigDict, size: int) -> Iterator[list[Text]]:
        read = self.read if source.tfds_split else self._records
        records = iter(read(source, config, False))
        while part := list(itertools.islice(records, size)):
            yield part

    def _records(self, source: Source, config: ConfigDict, labelled: bool) -> Iterator[Text]:
        table, text_columns, label_column = self._open(source, config)
        if labelled and label_column is None:
            raise InputError(
                f"{source} has no column of labels, only {', '.join(table.columns)}. If one of "
                "them is, name it in data.label_column; if none is, use `bert-jax predict`. "
                "For a column of 0s and 1s for each label, set data.multi_label=True."
            )
        index_column, left_out = table.first_of(*self._id_columns), 0
        ignored = config.data.ignore_labels if labelled else None
        for number, row in enumerate(table.rows):
            # TFDS and `datasets` give the class -1 as None.
            if ignored and (row.label(label_column) or "-1" * source.has_records) in ignored:
                left_out += 1
                continue
            label = self._label(row, label_column, config.data.regression) if labelled else None
            texts = tuple(map(row.text, text_columns))
            yield Text(row.where, row.label(index_column) or str(number), texts, label)
        if left_out:
            log.info(f"Left out {left_out:,} rows of {source}, as data.ignore_labels asks.")

    def _open(self, source: Source, config: ConfigDict) -> tuple[Table, Sequence[str], str | None]:
        """Returns the table, its columns of text, and its column of labels if it has one."""
        stated, label = config.data.text_columns, config.data.label_column
        choices = [tuple(name.lower() for name in stated)] if stated else USUAL_TEXTS
        labels = [label.lower()] if label else _USUAL_LABELS
        known = dict.fromkeys([choices[0][0], *labels, *(n for names in choices for n in names)])
        table = read_table(source, known)
        label = table.first_of(*labels)
        others = [name for name in table.columns if name not in (label, *ROW_NUMBERS)]
        texts = next((names for names in choices if set(names) <= set(others)), None)
        if texts is None and (stated or len(others) != 1):
            raise InputError(
                f"{source} has the columns {', '.join(table.columns)}. Say which one or two hold "
                f"the text in data.text_columns{f', which is {stated}' if stated else ''}."
            )
        return table, texts or others, label

    def _label(self, row: Row, column: str | None, regression: bool) -> Any:
        if (label := row.label(column)) is None:
            raise missing_label(row.where)
        return row.number(column) if regression else label

    def records_from(self, texts: Sequence[Any], pairs: Sequence[Any] | None) -> list[Text]:
        sides = [checked_strings(texts, "texts")]
        sides += [] if pairs is None else [checked_strings(pairs, "pairs")]
        return [Text(f"Text {n}", str(n), both) for n, both in enumerate(zip(*sides, strict=True))]

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        _, texts, label = self._open(source, config)
        if label is None and config.data.label_column:
            raise InputError(f"data.label_column: {source} has no {config.data.label_column}.")
        log.info("The text is in %s, and the label in %s.", " and ".join(texts), label)
        return {"data.text_columns": tuple(texts), "data.label_column": label}

    def stratum(self, record: Text) -> Hashable:
        return record.label if isinstance(record.label, str | tuple) else None

    def copy_keys(self, records: Sequence[Text]) -> list[tuple[Hashable, ...]]:
        """A pair is a copy of the same two texts in either order."""
        return [(frozenset(map(text_key, record.texts[:2])),) for record in records]

    def texts_per_record(self, config: ConfigDict) -> int | None:
        return len(config.data.text_columns) if config.data.text_columns else None


def joined_inputs(records: Sequence[Text], setup: Setup) -> list[Input]:
    """Returns one input for each record, which holds its text or both texts of its pair."""
    sides = map(setup.tokenizer.encode_ids, zip(*(r.texts for r in records), strict=True))
    return [
        build_input(setup.tokenizer, a, b[0] if b else None, setup.length)
        for a, *b in zip(*sides, strict=True)
    ]
