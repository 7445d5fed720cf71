import re

import pytest

from bert_jax.errors import InputError
from bert_jax.storage.files import Path
from bert_jax.storage.numbered import refuse_missing_parts


def paths(form, numbers):
    return [Path("/data") / form.format(n, hash=f"{n:x}" * 16) for n in numbers]


@pytest.mark.parametrize(
    ("form", "numbers", "gone"),
    [
        ("train-{:05}-of-00003.parquet", range(3), [0, 1, 2]),
        ("train-{:05}-of-00003.parquet", range(1, 4), [1, 2]),
        ("c4-train.{:05}-of-00012.json.gz", range(12), [0, 7, 11]),
        ("train.tfrecord-{:05}-of-00002", range(2), [0, 1]),
        ("text_{}of3.txt", range(1, 4), [1, 2, 3]),
        ("part-{:05}", range(4), [0, 2]),
        ("part-r-{:05}.gz", range(4), [0, 2]),
        ("part.{}.parquet", range(12), [1, 10]),
        ("wiki_{:02}.bz2", range(12), [0, 10]),
        ("{:04}.parquet", range(3), [1]),
        ("000_{:05}.parquet", range(3), [1]),
        ("shard_{:03}.jsonl.zst", range(1, 4), [1, 2]),
        ("Train{}.csv", range(1, 4), [2]),
    ],
)
def test_a_missing_part_is_named(form, numbers, gone):
    refuse_missing_parts(paths(form, numbers))
    for number in gone:
        with pytest.raises(InputError, match=f"part {re.escape(form.format(number))} is missing"):
            refuse_missing_parts(paths(form, [n for n in numbers if n != number]))


@pytest.mark.parametrize(
    "form", ["train-{:05}-of-00003-{hash}.parquet", "part-{:05}-{hash}-c000.snappy.parquet"]
)
def test_parts_may_each_have_a_hash(form):
    refuse_missing_parts(paths(form, range(3)))
    with pytest.raises(InputError, match=r"-00001\S*-\*\.\S*parquet is missing"):
        refuse_missing_parts(paths(form, [0, 2]))


@pytest.mark.parametrize(
    "names",
    [
        "news_2019.txt news_2021.txt data_2019.csv data_2022.csv wiki_2020.txt wiki_2022.txt",
        "1.txt 2.txt 4.txt 11.txt pg84.txt pg1342.txt 11-0.txt 11-8.txt 1342-0.txt",
        "2020-01.jsonl 2020-03.jsonl 2020-01-01.txt 2020-01-03.txt log-00.txt log-12.txt",
        "train_1.csv train_10.csv train_100.csv chapter01.txt chapter03.txt",
        "act_12_of_2019.txt henry_iv_part_2.txt 0_9.txt 1_7.txt",
        "wiki_00 wiki_01.bz2 wiki_02 year=1999/part-00003.parquet",
    ],
)
def test_other_names_with_numbers_are_no_set(names):
    refuse_missing_parts([Path("/data") / name for name in names.split()])


def test_each_folder_has_its_own_set_and_a_pattern_narrows_it():
    with pytest.raises(InputError, match=r"AB .* wiki_00 is missing"):
        refuse_missing_parts([Path("/AA/wiki_00"), Path("/AB/wiki_01")])
    tens = paths("wiki_{:02}", range(10, 15))
    refuse_missing_parts(tens, "wiki_1*")
    with pytest.raises(InputError, match="wiki_00 is missing, and so are 9 more"):
        refuse_missing_parts(tens)
