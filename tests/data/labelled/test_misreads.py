"""Files that split without an error, and would mean something else than they say."""

import json
import os
import unicodedata

import numpy as np
import pytest

from bert_jax.config import checked
from bert_jax.config.checks import find_key
from bert_jax.data.labelled.sentences import Sentence
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base import Setup, find_task
from bert_jax.tasks.supervised.tagging import Tagged
from tests.support.texts import wordpiece

OWL = (("the", "owl"), ("O", "B-PER"))
CONLLU = (
    "# newdoc id = a\n# sent_id = 1\n# text = # del\n"
    "1\t#\t#\tSYM\t_\t_\t0\troot\t_\t_\n2-3\tdel\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "2\tde\tde\tADP\t_\t_\t1\tcase\t_\t_\n3\tel\tel\tDET\t_\t_\t1\tdet\t_\t_\n"
    "3.1\tx\t_\t_\t_\t_\t_\t_\t_\t_\n"
)


@pytest.mark.parametrize(
    ("name", "content", "keys", "expected"),
    [
        ("a.tsv", "1\tthe\tO\tO\n2\towl\tB-PER\tO\n", {"label_column": "3"}, OWL),
        ("a.tsv", "# http://a.b\n0 the O\n1 owl B-PER\n", {}, OWL),
        ("a.txt", "x the O\ny owl B-PER\n", {"word_column": "2"}, OWL),
        ("a.txt", "1 O\n2 B-DAY\n", {}, (("1", "2"), ("O", "B-DAY"))),
        ("a.txt", "# O\nowl B-PER\n", {}, (("#", "owl"), ("O", "B-PER"))),
        ("a.conllu", CONLLU, {}, (("#", "de", "el"), ("SYM", "ADP", "DET"))),
        ("a.txt", '{"tokens": ["the", "owl"], "ner_tags": ["O", "B-PER"]}\n', {}, OWL),
        ("a.json", '[\n{"words": ["the", "owl"],\n"labels": ["O", "B-PER"]}]', {}, OWL),
    ],
)
def test_tags_are_read_with_their_words(read, name, content, keys, expected):
    assert [record[1:3] for record in read("ner", name, content, **keys).train] == [expected]


def test_tags_that_cannot_mark_entities_are_not_scored_as_if_they_did(read):
    def f1(gold, predicted):
        words = tuple("abcde")
        record, tagged = Sentence("here", words, gold.split()), Tagged(words, predicted.split())
        return find_task("ner").scores([record], [tagged])["f1"]

    assert f1("B-ORG M-ORG M-ORG E-ORG O", "B-ORG M-ORG O E-ORG O") == 0
    assert f1("B-ORG M-ORG E-ORG W-LOC O", "B-ORG I-ORG I-ORG B-LOC O") == 100
    for gold in ("B-ORG X-ORG O O O", "ORG-B ORG-I O O O", "b-org i-org O O O"):
        with pytest.raises(InputError, match="entities are marked with"):
            f1(gold, "O O O O O")
    with pytest.raises(InputError, match="tags are numbers"):
        read("ner", "a.jsonl", '{"tokens": ["the", "owl"], "ner_tags": [0, 1]}')


@pytest.mark.parametrize("form", ["lines", "one line", "array", "under data"])
def test_flat_questions_are_read_under_any_name(read, form):
    answers = {"text": ["owl"], "answer_start": [4]}
    records = [
        {"id": n, "question": "Who?", "context": "The owl.", "answers": answers} for n in "ab"
    ]
    content = {
        "lines": "\n".join(map(json.dumps, records)),
        "one line": json.dumps(records[0]),
        "array": json.dumps(records, indent=1),
        "under data": json.dumps({"data": records}),
    }[form]
    assert read("squad1", "a.json", content).train[0][1:] == (
        "a",
        "Who?",
        "The owl.",
        (("owl", 4),),
    )


def test_a_decimal_comma_is_a_number_unless_it_may_mark_thousands(read):
    content = "text;score\r\nthe owl;3,5\r\nmice;0,25\r\nmore;1,250\r\n"
    found = read("classify", "a.csv", content, regression=True).train
    assert [record.label for record in found] == [3.5, 0.25, 1.25]
    with pytest.raises(InputError, match=r"data\.regression"):
        read("classify", "a.csv", content)
    with pytest.raises(InputError, match=r"a\.tsv:4: the comma"):
        read("classify", "a.tsv", content.replace(";", "\t"), regression=True)


def test_a_row_of_totals_is_refused_unless_a_stored_run_began_on_it(read, caplog):
    content = "text,score\nthe owl,3.5\nmice,0.25\nmore,1\n"
    read("classify", "a.csv", content, regression=True)
    assert "sum of the labels" not in caplog.text
    with pytest.raises(InputError, match="If the row is a total"):
        read("classify", "a.csv", content + "Summe,4.75\n", regression=True)
    read("classify", "a.csv", content + "Summe,4.75\n", regression=True, behavior_version=1)
    assert "a.csv:5: 4.75 is the sum of the labels above it" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,label\nx,\"['a', 'b']\"\ny,['b']\nz,[]\n"),
        ("a.csv", 'text,labels\nx,"[""b"", ""a""]"\ny,b\nz,\n'),
        ("a.csv", "text,label\nx,a|b\ny,b\nz,\n"),
        ("a.tsv", "text\tlabel\nx\tb, a\ny\tb\nz\t\n"),
        (
            "a.jsonl",
            "".join(json.dumps({"text": "x", "labels": x}) + "\n" for x in (["a", "b"], ["b"], [])),
        ),
        ("a.csv", "id,text,A,B\n1,x,1,1\n2,y,0,1.0\n3,z,False,0\n"),
    ],
)
def test_several_labels_need_the_switch_and_read_alike_with_it(read, name, content):
    data = read("classify", name, content, multi_label=True)
    assert (data.labels, [r.label for r in data.train]) == (("a", "b"), [("a", "b"), ("b",), ()])
    with pytest.raises(InputError, match=r"data\.multi_label"):
        read("classify", name, content.rpartition("\nz")[0] or content)


def test_lists_of_ticks_and_single_labels_with_commas(read):
    ticks = read("classify", "a.csv", 'text,label\nx,"[1,0,1]"\ny,"[0,1,0]"\n', multi_label=True)
    assert [record.label for record in ticks.train] == [("0", "2"), ("1",)]
    assert (
        len(read("classify", "a.tsv", "text\tlabel\nx\tIT, web\ny\tIT, law\nz\t(none)\n").labels)
        == 3
    )
    assert (
        len(read("classify", "a.csv", "text,label\nx,a|b\ny,a|c\n", multi_label=False).labels) == 2
    )


def test_a_rare_minus_one_is_refused_and_a_key_leaves_it_out(read, caplog):
    def table(*labels):
        return "text,label\n" + "".join(f"x,{label}\n" for label in labels)

    assert read("classify", "a.csv", table(*[-1, 0, 1] * 9)).labels == ("-1", "0", "1")
    assert "ignore_labels" not in caplog.text
    content = table(*[0, 1, 2] * 9, -1)
    with pytest.raises(InputError, match="ignore_labels=-1"):
        read("classify", "a.csv", content)
    assert "-1" in read("classify", "a.csv", content, multi_label=False).labels
    read("classify", "a.csv", content, behavior_version=1)
    assert "a.csv:29 and 0 more" in caplog.text and "ignore_labels=-1" in caplog.text
    data = read("classify", "a.csv", content, ignore_labels=("-1",))
    assert (data.labels, len(data.train)) == (("0", "1", "2"), 27)


def test_an_answer_keeps_the_marks_of_its_last_letter():
    context, tokenizer = unicodedata.normalize("NFD", "the café is"), wordpiece("the", "cafe", "is")
    kind, setup = find_task("squad1"), Setup(checked({"task": "squad1"}), tokenizer)
    records = kind.records_from(["the"], [context])
    [example] = kind.examples(records, setup, training=False)
    logits = np.repeat(example.inputs[0].ids[:, None] == tokenizer.vocab.index("cafe"), 2, axis=1)
    assert kind.decode(records, [example], [9.0 * logits], setup)[0].text == context.split()[1]


def test_only_near_keys_are_offered():
    for typed, hint in (
        ("train.patience", "mean eval.patience"),
        ("trian.steps", "mean train.steps"),
        ("train.banana", "lists the keys"),
    ):
        with pytest.raises(InputError, match=hint):
            find_key(typed)


def test_a_pipe_is_read_whole():
    reader, writer = os.pipe()
    os.write(writer, b"the O\nowl B-PER\n\n" * 2_000)
    os.close(writer)
    kind = find_task("ner")
    assert (
        len(kind.read(kind.layout.find(f"/dev/fd/{reader}", "dev"), checked({"task": "ner"})))
        == 2_000
    )
    os.close(reader)
