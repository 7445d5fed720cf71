"""Tables as pandas, Spark, spreadsheets and labelling tools save them."""

import pytest

from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.labelled_data import LabelledData
from tests.support.tables import save

RECORDS = [{"review": "the owl", "label": "a"}, {"review": "the river", "label": "b"}]
CLEAN = [(("the owl",), "a"), (("the river",), "b")]


def contents(data):
    return [(record.texts, record.label) for record in data.train]


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.arrow", "a.csv"])
@pytest.mark.parametrize("index", ["__index_level_0__", "Unnamed: 0.1"])
def test_pandas_index_is_no_text(read, name, index):
    records = [record | {index: 7 * n} for n, record in enumerate(RECORDS)]
    assert contents(read("classify", name, records)) == CLEAN


@pytest.mark.full
@pytest.mark.parametrize("orient", [None, "records", "index", "split", "table"])
@pytest.mark.parametrize("indent", [0, 2])
def test_pandas_json(read, orient, indent):
    import pandas as pd

    content = pd.DataFrame(RECORDS, index=[9, 4]).to_json(orient=orient, indent=indent)
    assert contents(read("classify", "a.json", content)) == CLEAN


@pytest.mark.parametrize("content", ['[["the owl", "a"]]', '{\n"review": ["a"], "label": ["b"]}'])
def test_json_without_records_names_the_way_out(read, content):
    with pytest.raises(InputError, match='orient="records"'):
        read("classify", "a.json", content)


@pytest.mark.parametrize("suffix", ["snappy.parquet", "csv", "jsonl"])
def test_a_folder_of_parts_is_one_table(read, tmp_path, suffix):
    save(tmp_path / "all/_SUCCESS", "")
    for number, record in enumerate(RECORDS):
        save(tmp_path / f"all/part-0000{number}-c000.{suffix}", [record])
    assert contents(read("classify", "all", None)) == CLEAN
    with pytest.raises(InputError, match=r"data\.path: .* is one table"):
        LabelledData.read(checked({"task": "classify", "data.path": tmp_path / "all"}))


@pytest.mark.parametrize(
    "form",
    ["train-0000{}-of-00003.parquet", "data/train-0000{}-of-00003.jsonl", "train/part-0000{}.csv"],
)
def test_a_missing_part_is_named(tmp_path, form):
    config = checked({"task": "classify", "data.path": tmp_path})
    for number in (0, 2):
        save(tmp_path / form.format(number), RECORDS)
    with pytest.raises(InputError, match=form.format(1).rpartition("/")[2]):
        LabelledData.read(config)
    save(tmp_path / form.format(1), RECORDS)
    assert contents(LabelledData.read(config)) == CLEAN * 3


@pytest.mark.parametrize(
    ("stored", "text"), [("late_x000D_\nbroken", "late\nbroken"), ("a_x000B_b", "a\vb")]
)
def test_excels_escapes_are_characters(read, stored, text):
    records = [RECORDS[0] | {"review": stored}, RECORDS[1]]
    assert read("classify", "a.xlsx", records).train[0].texts == (text,)
    assert read("classify", "a.xlsx", records, behavior_version=1).train[0].texts == (stored,)


def test_label_studios_choices(read):
    records = [
        {
            "data": {"text": r["review"]},
            "annotations": [{"result": [{"value": {"choices": [r["label"]]}}]}],
        }
        for r in RECORDS
    ]
    assert contents(read("classify", "a.json", records)) == CLEAN


def test_a_name_may_hold_another_delimiter(read):
    content = "text,label,notes; optional|any\nthe owl,a,\nthe river,b,\n"
    assert contents(read("classify", "a.csv", content)) == CLEAN
