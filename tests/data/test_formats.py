"""The same records in each format give the same corpus, and the same labelled data."""

import csv
import gzip
import json
import os

import fsspec
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from etils.epath import backend
from fsspec.implementations.dirfs import DirFileSystem
from pyarrow import feather

from bert_jax.config import checked
from bert_jax.data.prepare import units
from bert_jax.data.prepare.inputs import Inputs, check_flags_have_effect
from bert_jax.data.prepare.sources import ReadOptions, Tally
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tasks.supervised.base import find_task
from tests.support.runs import in_process
from tests.support.texts import WORDS, documents

TEXTS = ["\n".join(document) for document in documents(40)]
RECORDS = [{"id": n, "url": f"http://a/{n}", "text": text} for n, text in enumerate(TEXTS)]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS).encode()


def passages(path, **options):
    """The documents, read in units of about 2 kB, and the number of units."""
    options, found = ReadOptions(**options), []
    inputs = Inputs(options, files.Path("/nowhere")).find([str(path)])
    check_flags_have_effect(inputs[str(path)], options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(units, "UNIT_BYTES", (2_000, 2_000))
        own = units.units_of(inputs, options, "")
    for unit in own:
        for passage in (p for _, shard in unit.shards(Tally()) for p in shard):
            found.append([]) if passage.opens_document else found[-1].append(passage.text)
    return ["\n".join(document) for document in found], len(own)


def write_csv(path, delimiter=";"):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        rows = [RECORDS[0], *(record.values() for record in RECORDS)]
        csv.writer(file, delimiter=delimiter).writerows(rows)


def write_parquet(path):
    pq.write_table(pa.Table.from_pylist(RECORDS), path, row_group_size=5)


def write_sheet(path):
    book = openpyxl.Workbook()
    for row in [list(RECORDS[0]), *(list(record.values()) for record in RECORDS)]:
        book.active.append(row)
    book.save(path)


WRITERS = {
    "a.jsonl": lambda path: path.write_bytes(LINES),
    "a.jsonl.zst": lambda path: path.write_bytes(pa.compress(LINES, "zstd", asbytes=True)),
    "no extension": lambda path: path.write_bytes(gzip.compress(LINES)),
    "unpacked.jsonl.gz": lambda path: path.write_bytes(LINES),
    "a.csv": write_csv,
    "a.tsv": lambda path: write_csv(path, "\t"),
    "a.parquet": write_parquet,
    "a.feather": lambda path: feather.write_feather(pa.Table.from_pylist(RECORDS), path),
    "a.arrow": lambda path: feather.write_feather(pa.Table.from_pylist(RECORDS), path, chunksize=7),
    "a.xlsx": write_sheet,
    "array.json": lambda path: path.write_text(json.dumps(RECORDS)),
    "indented.JSON": lambda path: path.write_text(json.dumps(RECORDS, indent=2), "utf-16"),
    "indented array": lambda path: path.write_text(json.dumps(RECORDS, indent=1)),
    "array.json.gz": lambda path: path.write_bytes(gzip.compress(json.dumps(RECORDS).encode())),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_gives_a_document_for_each_record(tmp_path, name):
    WRITERS[name](tmp_path / name)
    found, count = passages(tmp_path / name)
    assert found == TEXTS
    assert (count > 2) == (name in ("a.jsonl", "unpacked.jsonl.gz", "a.parquet"))


@pytest.mark.full
def test_what_pandas_saves_gives_a_document_for_each_row(tmp_path):
    import pandas as pd

    frame = pd.DataFrame(RECORDS, index=[7 * n % 41 for n in range(40)])
    frame.to_csv(tmp_path / "a.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_feather(tmp_path / "a.feather")
    for orient in (None, "records", "index", "split", "table"):
        for indent in (0, 2):
            frame.to_json(tmp_path / f"{orient}-{indent}.json", orient=orient, indent=indent)
    frame.assign(half=[n // 20 for n in range(40)]).to_parquet(
        tmp_path / "parts", partition_cols=["half"], basename_template="part-{i}.parquet"
    )
    for path in tmp_path.iterdir():
        assert passages(path)[0] == TEXTS, path


def test_ranges_of_json_lines_may_end_anywhere_and_errors_keep_their_line(tmp_path):
    line = json.dumps({"text": "é" * 43 + "x"}, ensure_ascii=False).encode() + b"\n"
    assert len(line) == 100  # So lines begin exactly where ranges do.
    (tmp_path / "a.jsonl").write_bytes(line * 100 + b'{"text": "' + b"x" * 9_000 + b'"}\n' + line)
    assert len(passages(tmp_path / "a.jsonl")[0]) == 102
    (tmp_path / "a.jsonl").write_bytes(line * 70 + b"{\n")
    with pytest.raises(InputError, match=r"a\.jsonl:71: "):
        passages(tmp_path / "a.jsonl")


def test_hf_paths_go_through_its_file_system_and_notes_are_left_out(tmp_path, monkeypatch):
    class Hub(DirFileSystem):
        def _join(self, path):
            return super()._join(path.removeprefix("hf://") if isinstance(path, str) else path)

    (folder := tmp_path / "datasets/us/web/data").mkdir(parents=True)
    write_parquet(folder / "train-00000.parquet")
    (folder.parent / "README.md").write_text("About the data.")
    hub, usual = Hub(str(tmp_path)), fsspec.filesystem
    monkeypatch.setattr(fsspec, "filesystem", lambda n, **k: hub if n == "hf" else usual(n, **k))
    try:
        for name in ("hf://datasets/us/web", "hf://datasets/us/web/data/*.parquet"):
            assert passages(name)[0] == TEXTS
    finally:
        backend.fsspec_backend._get_filesystem.cache_clear()


def test_articles_under_headings_need_a_flag_and_a_warning_names_it(tmp_path, capsys, caplog):
    (tmp_path / "in").write_text(
        "".join(f" = Title = \n\n{' '.join(t.split())}\n\n" for t in TEXTS)
    )
    assert len(passages(tmp_path / "in", document_start="^ ?= [^=]")[0]) == 40
    flags = [f"--input={tmp_path}/in", f"--output={tmp_path}/out", "--train_tokenizer=wordpiece"]
    assert in_process(capsys, "prepare", *flags)[1]["documents"] == 1
    assert "--document_start='^ ?= [^=]'" in caplog.text


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.txt", {"text_field": "body"}, "--text_field has no effect"),
        ("a.txt", {"tfds_split": "test"}, "--tfds_split has no effect"),
        ("a.parquet", {"encoding": "cp1252"}, "--encoding has no effect"),
        ("a.parquet", {"text_field": "body"}, r"row 1: no field 'body'.*'url'"),
        ("a.csv", {"text_field": "body"}, "--text_field"),
    ],
)
def test_a_flag_that_does_not_fit_is_an_error(tmp_path, name, options, message):
    WRITERS.get(name, lambda path: path.write_text(TEXTS[0]))(tmp_path / name)
    with pytest.raises(InputError, match=message):
        passages(tmp_path / name, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "latin-1"])
def test_no_binary_file_becomes_text(tmp_path, encoding):
    write_parquet(tmp_path / "parquet")
    openpyxl.Workbook().save(tmp_path / "sheet")
    (tmp_path / "noise").write_bytes(bytes(pa.compress(os.urandom(3_000), "snappy")))
    for name in ("parquet", "sheet", "noise"):
        with pytest.raises(InputError, match="is not text"):
            passages(tmp_path / name, encoding=encoding)
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "parquet").read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        passages(tmp_path / "cut.parquet")


def read_task(task, path, split="train", labelled=True):
    kind = find_task(task)
    records = kind.read(kind.layout.find(str(path), split), checked({"task": task}), labelled)
    return [record[1:] for record in records]


def test_rows_without_a_text_get_a_warning(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("text,label\nthe owl,a\n ,b\n,a\n")
    assert len(read_task("classify", tmp_path / "a.csv")) == 3
    assert f"2 of 3 rows lack a text, first {tmp_path}/a.csv:3." in caplog.text


def test_a_sheet_reads_like_its_csv(tmp_path):
    table = [("Text", "Label", "note"), ("the owl,\nit hunts", 1, "x"), (1984, 2.0, None)]
    book = openpyxl.Workbook()
    for row in [("My labels",), (), *table[:2], (), table[2]]:
        book.active.append(row)
    book.save(tmp_path / "train.xlsx")
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(table)
    assert read_task("classify", tmp_path) == read_task("classify", tmp_path / "a.csv")


@pytest.mark.full
def test_what_datasets_saves_is_read_with_its_label_names(tmp_path):
    import datasets

    names = datasets.ClassLabel(names=["negative", "positive"])
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-PER"]))
    columns = {"sentence": WORDS[:4], "label": [1, 0, 0, 1], "text": TEXTS[:4]}
    columns |= {"tokens": [["the", "owl"]] * 4, "ner_tags": [[0, 1]] * 4}
    train = (
        datasets.Dataset.from_dict(columns)
        .cast_column("label", names)
        .cast_column("ner_tags", tags)
    )
    test = train.map(lambda _: {"label": -1})
    both = datasets.DatasetDict(train=train, validation=test)
    both.save_to_disk(tmp_path / "saved", num_shards={"train": 2, "validation": 1})
    datasets.load_from_disk(tmp_path / "saved").map(lambda _: {"more": 1})  # leaves a cache there
    for shard in range(2):
        train.shard(2, shard).to_parquet(tmp_path / f"hub/data/train-0000{shard}-of-00002.parquet")
    for folder in ("saved", "saved/train", "hub"):
        labels = [label for *_, label in read_task("sst2", tmp_path / folder)]
        assert labels == ["positive", "negative", "negative", "positive"]
        assert read_task("ner", tmp_path / folder)[3][:2] == (("the", "owl"), ("O", "B-PER"))
        assert passages(tmp_path / folder)[0] == TEXTS[:4]
    with pytest.raises(InputError, match="has no label"):
        read_task("sst2", tmp_path / "saved", "dev")
