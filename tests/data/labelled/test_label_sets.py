"""The forms in which people give one label or several."""

import pytest

from bert_jax.errors import InputError
from tests.support.tables import save

NAMES, NUMBERS = [("a", "b"), ("b",)], [("0", "2"), ("1",)]


def labelled(*cells, column="label"):
    return [{"text": "the owl", column: cell} for cell in cells]


def labels(data):
    return [record.label for record in data.train]


@pytest.mark.parametrize(
    ("name", "records", "expected"),
    [
        ("a.jsonl", labelled([True, False, True], [False, True, False]), NUMBERS),
        ("a.csv", labelled("[ True False  True]", "[False  True False]"), NUMBERS),
        ("a.csv", labelled("[1. 0. 1.]", "[0. 1. 0.]"), NUMBERS),
        ("a.csv", labelled("[a, b]", "b"), NAMES),
        ("a.csv", labelled("[0 2]", "[1]"), NUMBERS),
        ("a.csv", labelled("['a' 'b']", "['b']"), NAMES),
        ("a.csv", labelled("['a b' 'c, d']", "['e']"), [("a b", "c, d"), ("e",)]),
        ("a.jsonl", labelled({"choices": ["a", "b"]}, "b"), NAMES),
        ("a.csv", labelled('{"choices": ["a", "b"]}', "b"), NAMES),
        ("a.jsonl", labelled({"cats": {"a": 1, "b": 1}}, {"cats": {"a": 0, "b": 1}}), NAMES),
        ("a.parquet", labelled({"a": 1.0, "b": 1.0}, {"a": 0.0, "b": 1.0}, column="cats"), NAMES),
        ("a.csv", labelled({"a": True, "b": True}, {"a": False, "b": True}), NAMES),
        ("a.jsonl", labelled(["a", "b"], ["b"], column="accept"), NAMES),
    ],
)
def test_a_set_is_read_with_the_key_that_the_refusal_advises(read, name, records, expected):
    with pytest.raises(InputError, match=r"data\.multi_label=True"):
        read("classify", name, records)
    assert labels(read("classify", name, records, multi_label=True)) == expected


@pytest.mark.parametrize(
    ("name", "records"),
    [
        ("a.jsonl", labelled(["pos"], ["neg"])),
        ("a.csv", labelled(["pos"], ["neg"])),
        ("a.jsonl", labelled({"choices": ["pos"]}, "neg")),
        ("a.jsonl", labelled({"pos": 1, "neg": 0}, {"pos": 0, "neg": 1}, column="cats")),
    ],
)
def test_a_list_of_one_is_a_class(read, name, records):
    assert labels(read("classify", name, records)) == ["pos", "neg"]


@pytest.mark.parametrize(("mark", "key"), [("#", "#"), (" ", "space"), (" / ", "/"), ("+", "+")])
def test_an_unusual_separator_needs_its_key(read, mark, key):
    records = labelled(f"b{mark}a", "b")
    with pytest.raises(InputError, match=r"data\.label_separator"):
        read("classify", "a.csv", records, multi_label=True)
    found = read("classify", "a.csv", records, multi_label=True, label_separator=key)
    assert labels(found) == NAMES


def test_labels_may_hold_spaces_but_not_a_second_separator(read):
    found = read("classify", "a.csv", labelled("sea life|C#", "C"), multi_label=True)
    assert labels(found) == [("C#", "sea life"), ("C",)]
    with pytest.raises(InputError, match="'a;b' in label may be several"):
        read("classify", "a.csv", labelled("a|b", "a;b"), multi_label=True)


@pytest.mark.parametrize("first", ["target", "label", "cats"])
def test_a_column_of_ticks_may_have_a_labels_usual_name(read, first):
    content = f"text,{first},insult,threat\nx,1,0,1\ny,0,1,0\n"
    found = read("classify", "a.csv", content, multi_label=True)
    assert found.labels == (first, "insult", "threat")
    assert labels(found) == [(first, "threat"), ("insult",)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (([[0, 3, "X"]], []), "finetune:ner"),
        (({"a": 0.7, "b": 0.3}, {"a": 1, "b": 0}), "Soft labels"),
        (([0.9, 0.1, 0.0], [0, 1, 0]), "Soft labels"),
        (([None, 0, 1], [0, 1, 0]), "gaps"),
        (("['a' ... 'z']", "['a']"), "should hold names"),
    ],
)
@pytest.mark.parametrize("multi_label", [None, True])
def test_what_the_key_would_not_mend_is_refused_for_its_own_cause(
    read, cells, message, multi_label
):
    with pytest.raises(InputError, match=message) as refusal:
        read("classify", "a.jsonl", labelled(*cells), multi_label=multi_label)
    assert "multi_label" not in str(refusal.value)


def test_uneven_ticks_a_call_and_a_stray_number_are_refused(read):
    with pytest.raises(InputError, match=r"'set\(\)' in label is not a list"):
        read("classify", "a.csv", labelled("{'a', 'b'}", "set()"), multi_label=True)
    with pytest.raises(InputError, match=r"a\.jsonl:2 has another number of ticks"):
        read("classify", "a.jsonl", labelled([1, 0, 1], [0, 1]), multi_label=True)
    with pytest.raises(InputError, match=r"a\.csv:4: b is '2'"):
        read("classify", "a.csv", "text,a,b\nx,1,0\ny,0,1\nz,1,2\n", multi_label=True)


def test_a_stored_run_keeps_the_labels_that_it_began_with(read):
    def old(name, content):
        return read("classify", name, content, multi_label=True, behavior_version=1).labels

    assert old("a.jsonl", labelled([True, False], [False, True])) == ("False", "True")
    assert old("a.csv", "text,target,insult\nx,1,0\ny,0,1\n") == ("0", "1")
    assert old("a.csv", "text,cats,dogs\nx,1,0\ny,0,1\n") == ("cats", "dogs")
    assert old("a.csv", labelled("a#b", "b#a")) == ("a#b", "b#a")


def test_brackets_that_hold_no_list_stay(read):
    assert labels(read("classify", "a.csv", labelled("[1-5]", "(6)"))) == ["[1-5]", "(6)"]
    with pytest.raises(InputError, match=r"'\(3\)' is not a number"):
        read("classify", "a.csv", labelled("(3)", "2"), regression=True)


@pytest.mark.parametrize(
    ("train", "dev", "expected"),
    [
        (([1, 0, 1], [0, 1, 0]), [0, 0, 0], ()),
        (([0, 2], [1]), [0, 1], ("0", "1")),
        (("toys|video games", "toys"), "video games", ("video games",)),
    ],
)
def test_the_training_file_decides_how_dev_lists_its_labels(read, tmp_path, train, dev, expected):
    file = save(tmp_path / "dev.jsonl", labelled(dev))
    found = read("classify", "a.jsonl", labelled(*train), multi_label=True, dev=file)
    assert found.devs["dev"][0].label == expected


def test_ticks_beside_a_column_with_a_usual_name_need_a_key(read):
    with pytest.raises(InputError, match=r"data\.label_columns=toxic,insult"):
        read("classify", "a.csv", "text,score,toxic,insult\nx,7,1,0\ny,9,0,1\n", multi_label=True)
