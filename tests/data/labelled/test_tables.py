import csv
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.config import checked
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.storage import files, spreadsheet
from bert_jax.tasks.supervised.base import find_task
from bert_jax.tasks.supervised.labelled_data import LabelledData
from tests.support.tasks import write_table

CLEAN = [('She said "no", twice', "neg"), ("One line\nand another; here", "pos"), ("Né", "pos")]


def read(path, task="classify", labelled=True, **changes):
    config = checked({"task": task, "data": changes})
    records = find_task(task).read(Source(files.as_path(path)), config, labelled)
    return [(*record.texts, record.label) for record in records]


def written(folder, content, name="a.tsv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("title", ["", "Reviews of 2020\n\n", "sep=;\n"])
def test_ordinary_variations_read_as_the_clean_file(tmp_path, delimiter, quoting, title):
    rows = [CLEAN[0], (), ("", ""), *CLEAN[1:]]
    path = write_table(
        tmp_path / "a.csv", (" Text", "Label"), rows, delimiter=delimiter, quoting=quoting
    )
    text = title + path.read_bytes().decode()
    assert read(written(tmp_path, gzip.compress(text.encode("utf-16")), "b.gz")) == CLEAN


CELL = st.text(st.sampled_from('ab ,;"\t\n|'), min_size=1).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5), st.sampled_from(",;"))
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "drawn.csv"
    assert read(write_table(path, ("text", "label"), rows, delimiter=delimiter)) == rows


def test_json_lines_pairs_and_numbers(tmp_path):
    lines = [
        {"Premise": "a", "hypothesis": "b", "label": 1.0},
        {"premise": "c", "hypothesis": "", "label": 0},
    ]
    path = written(tmp_path, "\n\n".join(map(json.dumps, lines)), "a.jsonl")
    assert read(path) == [("a", "b", "1"), ("c", "", "0")]
    assert read(written(tmp_path, json.dumps(lines, indent=1), "a.json")) == read(path)
    assert read(path, regression=True, text_columns="premise") == [("a", 1.0), ("c", 0.0)]


def test_the_one_other_column_is_the_text(tmp_path):
    assert read(written(tmp_path, "id,review,class\n7,fine,a\n")) == [("fine", "a")]


@pytest.mark.parametrize("task", ["sst2", "classify"])
def test_a_quote_in_a_tsv_joins_no_rows(tmp_path, task):
    path = written(tmp_path, 'sentence\tlabel\n"open\t1\nmiddle\t0\nshut"\t1\n')
    assert [text for text, _ in read(path, task)] == ['"open', "middle", 'shut"']


@pytest.mark.parametrize(
    ("task", "content", "message"),
    [
        ("sst2", "sentence\tlabel\nfine\t1\nragged\n", "a.tsv:3: 1 cell"),
        ("sst2", "sentence\tlabel\nfine\t1\nodd\t2\n", "a.tsv:3: '2' is not a label"),
        ("sst2", "index\tsentence\n0\tfine\n", "no column of labels"),
        ("rte", "sentence1\tsentence2\tlabel\na\tb\t0\n", "a.tsv:2: '0' is not a label"),
        ("stsb", "sentence1\tsentence2\tscore\na\tb\tnan\n", "a.tsv:2: 'nan' is not a number"),
        ("mrpc", "sentence\tlabel\nfine\t1\n", "a.tsv:1: expected a header"),
        ("classify", "text,label\nfine,a\nwell, then,b\n", "a.tsv:3: 3 cell"),
        ("classify", 'text,label\nfine,a\n"open,b\nmore,c\n', "a.tsv:3: a quote"),
        ("classify", "text,label\nfine,\n", "a.tsv:2 has no label"),
        ("classify", "good,a\ntext,b\n", "a.tsv:1: expected a header"),
        ("classify", "title,body,label\na,b,c\n", "data.text_columns"),
        ("classify", "text,label,label\na,b,c\n", "two columns are named label"),
        ("classify", '{"text": "a", "label": 1}\n{"label": 0}\n', "a.tsv:2: text is missing"),
        ("classify", "text,label\n", "no examples"),
    ],
)
def test_bad_rows_are_named(tmp_path, task, content, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, content), task)


def test_a_file_without_labels_can_be_predicted(tmp_path):
    path = written(tmp_path, "index\tsentence\n0\tfine")
    assert read(path, "cola", labelled=False) == [("fine", None)]


@pytest.mark.parametrize("text", ["=1+1", "@x", "-a", "'=1", "-1", "+2.5", "plain", "'tis"])
def test_text_stays_text_in_a_spreadsheet(text):
    guarded = spreadsheet.as_text(text)
    assert spreadsheet.from_text(guarded) == text
    assert (guarded == text) == (text in ("-1", "+2.5", "plain", "'tis"))


def test_a_glue_file_that_quotes_even_its_header(tmp_path):
    assert read(written(tmp_path, '"sentence"\t"label"\n"a ""b"""\t"1"'), "sst2") == [
        ('a "b"', "positive")
    ]


def test_a_lone_column_loses_no_row(tmp_path):
    path = written(tmp_path, 'text\nfirst\n""\n\nText\nlast', "a.csv")
    assert [text for text, _ in read(path, labelled=False)] == ["first", "", "Text", "last"]


def test_a_misspelt_label_column_is_not_replaced_by_another(tmp_path):
    path = written(tmp_path, "text,category,mood\na,b,c\nd,e,f\n")
    with pytest.raises(InputError, match="has no modd"):
        LabelledData.read(
            checked({"task": "classify", "data": {"train": path, "label_column": "modd"}})
        )
