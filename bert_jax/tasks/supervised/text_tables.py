"""Reading a table whose rows are a text or a pair, each with a label."""

import itertools
import logging
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from ml_collections import ConfigDict

from bert_jax.data.inputs import Input, build_input
from bert_jax.data.labelled import label_checks, label_sets
from bert_jax.data.labelled.copies import text_key
from bert_jax.data.labelled.roles import Roles
from bert_jax.data.labelled.rows import INDEX_COLUMNS, Row, column_name
from bert_jax.data.labelled.splits import Layout, Source
from bert_jax.data.labelled.tables import NoHeader, read_table
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base.reading import Reading, checked_strings
from bert_jax.tasks.supervised.base.setup import Setup

log = logging.getLogger(__name__)

USUAL_TEXTS = (
    *(("text", "text_pair"), ("text_a", "text_b"), ("text1", "text2"), ("sentence1", "sentence2")),
    *(("premise", "hypothesis"), ("question1", "question2"), ("question", "sentence")),
    *(("text",), ("sentence",)),
)
_OTHER_TEXT = re.compile(r"(text|sentence|sent|question)[ _]?(2|b|pair)|hypothesis|premise|query")
_USUAL_LABELS = ("label", "labels", "gold_label", "class", "category", "target", "score")
_LABELS_OF_TOOLS = ("cats", "choices", "accept")  # spaCy, Label Studio and Prodigy


class Columns(NamedTuple):
    roles: Roles
    texts: Sequence[str]
    label: str | None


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
        if empty := [r.where for r in records if {*map(str.strip, r.texts)} & {"", "nan"}]:
            log.warning(f"{len(empty):,} of {len(records):,} rows lack a text, first {empty[0]}.")
        label_checks.check_last_is_no_total(records, config)
        return records

    def stream(self, source: Source, config: ConfigDict, size: int) -> Iterator[list[Text]]:
        read = self.read_records if source.tfds_split else self._records
        records = iter(read(source, config, False))
        while part := list(itertools.islice(records, size)):
            yield part

    def _records(self, source: Source, config: ConfigDict, labelled: bool) -> Iterator[Text]:
        roles, text_columns, label_column = self._open(source, config)
        if labelled and label_column is None:
            raise no_labels(roles)
        index_column = roles.take("id", *self._id_columns)
        ignored = config.data.ignore_labels if labelled else None
        as_written = config.data.multi_label is False or source.old_rules
        for number, row in enumerate(roles.rows(labelled)):
            if labelled and label_column:
                row.values[label_column] = label_sets.one_label(row, label_column, as_written)
            # TFDS and `datasets` give the class -1 as None.
            if ignored and (row.label(label_column) or "-1") in ignored:
                source.account.leave_out(row.where, "row(s) with a label in data.ignore_labels")
                continue
            label = self._label(row, label_column, config.data.regression) if labelled else None
            texts = tuple(map(row.text, text_columns))
            yield Text(row.where, row.label(index_column) or str(number), texts, label)

    def _open(self, source: Source, config: ConfigDict) -> Columns:
        stated, label = config.data.text_columns, config.data.label_column
        choices = [tuple(map(column_name, stated))] if stated else USUAL_TEXTS
        newer = _LABELS_OF_TOOLS + ("tags",) * bool(config.data.multi_label)
        usual = _USUAL_LABELS + (() if source.old_rules else newer)
        labels = [column_name(label)] if label else usual
        ticks = [*map(column_name, config.data.label_columns or ())]
        roles = open_table(source, [choices[0][0], *labels, *itertools.chain(*choices), *ticks])
        roles.take_all("labels", (name for name in ticks if name in roles.columns))
        label = roles.take("label", *labels)
        others = [name for name in roles.columns if name != label]
        texts = next((names for names in choices if set(names) <= set(others)), None)
        if texts is None and (stated or len(roles.free()) != 1):
            raise InputError(
                f"{source} has the columns {', '.join(roles.columns)}. Say which one or two hold "
                f"the text in data.text_columns{f', which is {stated}' if stated else ''}."
            )
        texts = roles.take_all("text", texts or roles.free())
        for row in roles.sample[:1]:
            if isinstance(row.values.get(texts[0]), list):
                raise InputError(
                    f"{row.where}: {texts[0]} is a list. Give each text its own record."
                )
        second = [*filter(_OTHER_TEXT.fullmatch, roles.free())]
        if second and len(texts) == 1 and not stated:
            roles.refuse(
                f"{source}: {second[0]} looks like the other text of a pair. Set "
                f"data.text_columns to {texts[0]},{second[0]} if it is, or else to {texts[0]}."
            )
        return Columns(roles, texts, label)

    def _label(self, row: Row, column: str | None, regression: bool) -> Any:
        if (label := row.label(column)) is None:
            raise InputError(
                f"{row.where} has no label. To leave such rows out, set data.ignore_labels=-1. For "
                "data without labels, use `bert-jax predict`."
            )
        return row.number(column) if regression else label

    def records_from(self, texts: Sequence[Any], pairs: Sequence[Any] | None) -> list[Text]:
        sides = [checked_strings(texts, "texts")]
        sides += [] if pairs is None else [checked_strings(pairs, "pairs")]
        return [Text(f"Text {n}", str(n), both) for n, both in enumerate(zip(*sides, strict=True))]

    def settings_from(self, source: Source, config: ConfigDict) -> dict[str, Any]:
        _, texts, label = self._open(source, config)
        if label is None and config.data.label_column:
            raise InputError(f"data.label_column: {source} has no {config.data.label_column}.")
        return {"data.text_columns": tuple(texts), "data.label_column": label}

    def stratum(self, record: Text) -> Hashable:
        return record.label if isinstance(record.label, str | tuple) else None

    def copy_keys(self, records: Sequence[Text]) -> list[tuple[Hashable, ...]]:
        """A pair is a copy of the same two texts in either order."""
        return [(frozenset(map(text_key, record.texts[:2])),) for record in records]

    def texts_per_record(self, config: ConfigDict) -> int | None:
        return len(config.data.text_columns) if config.data.text_columns else None


def open_table(source: Source, known: Sequence[str]) -> Roles:
    try:
        return Roles(read_table(source, dict.fromkeys(known)), source)
    except NoHeader as error:
        raise InputError(
            f"{error} If its columns have other names, give them in data.text_columns and "
            "data.label_column."
        ) from None


def no_labels(roles: Roles) -> InputError:
    ticks = label_sets.tick_columns(roles, roles.free())
    return InputError(
        f"{roles.source} has no column of labels, only {', '.join(roles.columns)}. If one of "
        "them is, name it in data.label_column; if none is, use `bert-jax predict`."
        + " If each column of 0s and 1s is a label, set data.multi_label=True."
        * (len(ticks) > 1)
    )


def joined_inputs(records: Sequence[Text], setup: Setup) -> list[Input]:
    """Returns one input for each record, which holds its text or both texts of its pair."""
    sides = map(setup.tokenizer.encode_ids, zip(*(r.texts for r in records), strict=True))
    return [
        build_input(setup.tokenizer, a, b[0] if b else None, setup.length)
        for a, *b in zip(*sides, strict=True)
    ]
