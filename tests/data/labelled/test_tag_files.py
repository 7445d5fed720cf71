"""The forms in which people keep tags and entities."""

import pytest

from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base import find_task
from tests.support.tables import save

TEXT = "the snowy owl, ran"
OWL = (("the", "snowy", "owl", ",", "ran"), ("O", "B-BIRD", "I-BIRD", "O", "O"))
SPEECH = (("the", "owl"), ("DET", "NOUN"))
TAMPA = (("in", "tampa"), ("O", "B-LOC"))
SPAN = {"start": 4, "end": 13}


def first(data):
    return data.train[0][1:3]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.iob2", "1\tin\tO\t-\tcoder1\n2\ttampa\tB-LOC\t-\tcoder1\n", TAMPA),
        ("a.txt", "in O IN\ntampa B-LOC NNP\n", TAMPA),
        ("a.txt", "in IN B-PP O\ntampa NNP B-NP B-LOC\n", TAMPA),
        ("a.bio", "O\tin\nB-LOC\ttampa\n", TAMPA),
        ("a.tsv", "#\tsource\t[2010]\n1\tin\tO\n2\ttampa\tB-LOC\n", TAMPA),
        ("a.txt", "# from the news of today\nin O\ntampa B-LOC\n", TAMPA),
        ("a.tsv", "word\ttag\nthe\tDET\nowl\tNOUN\n", SPEECH),
        ("a.txt", "POS Token\n\nDET the\nNOUN owl\n", SPEECH),
        ("a.tsv", 'Field notes\n"word"\t"tag"\n"the"\t"DET"\n"owl"\t"NOUN"\n', SPEECH),
        ("a.csv", "word,tag\nthe,DET\nowl,NOUN\n,\nran,VERB\n", SPEECH),
        ("a.tsv", "token\tclass\nthe\tDET\nowl\tNOUN\n", SPEECH),
        ("a.tsv", "# sent_id\t1\nthe\tDET\nowl\tNOUN\n", SPEECH),
        ("a.txt", "so O\nform POS\nis O\n", (("so", "form", "is"), ("O", "POS", "O"))),
        ("a.tsv", "0\t2\tin\tO\n3\t8\ttampa\tB-LOC\n", TAMPA),
        ("a.csv", "text,labels\nin tampa,O B-LOC\n", TAMPA),
        ("a.csv", "doc_id,sent_id,word,tag\n1,1,in,O\n1,1,tampa,B-LOC\n2,1,go,O\n", TAMPA),
        ("a.txt", "the the DET x\nowl owl NOUN x\n", SPEECH),
        (
            "a.conllup",
            "# global.columns = ID FORM UPOS HEAD\n1\tthe\tDET\t2\n2\towl\tNOUN\t0\n",
            SPEECH,
        ),
        ("a.csv", "Sentence #,Word,POS,Tag\ns1,in,IN,O\n,tampa,NNP,B-LOC\ns2,go,VB,O\n", TAMPA),
        ("a.tsv", "sent_id\tword\tner\n1\tin\tO\n1\ttampa\tB-LOC\n2\tgo\tO\n", TAMPA),
        ("a.tsv", [{"tokens": ["in", "tampa"], "tags": ["O", "B-LOC"]}], TAMPA),
        ("a.xlsx", [{"tokens": "['in' 'tampa']", "tags": "['O' 'B-LOC']"}], TAMPA),
    ],
)
def test_the_tags_are_found_wherever_they_stand(read, name, content, expected):
    assert first(read("ner", name, content)) == expected


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.tsv", "#\tsource\t[2010]\n1\tin\tO\tO\n2\ttampa\tB-LOC\tO\n", "3"),
        ("a.txt", "in O O\ntampa B-LOC B-CITY\n", "2"),
        ("a.jsonl", [{"tokens": TAMPA[0], "ner_tags": TAMPA[1], "fine": ["O", "B-X"]}], "ner_tags"),
    ],
)
def test_a_second_column_of_tags_needs_the_key(read, name, content, column):
    with pytest.raises(InputError, match=r"several columns of tags.*data\.label_column"):
        read("ner", name, content)
    assert first(read("ner", name, content, label_column=column)) == TAMPA


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("doc the DET\ndoc owl NOUN\n", r"data\.word_column"),
        ("the DET det\nowl NOUN root\n", "several columns of tags"),
        ("the owl ran\tDET NOUN VERB\n", "holds a whole sentence"),
        ("the\tDET\nword\nowl\tNOUN\n", r"a\.txt:2: 1 column"),
    ],
)
def test_columns_that_cannot_be_told_apart_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read("ner", "a.txt", content)


@pytest.mark.parametrize(
    "content",
    [
        "1\tin\n2\ttampa\n",
        "word\nin\ntampa\n",
        "id\ttext\n1\tin tampa\n",
        "sent_id,word\n1,in\n1,tampa",
    ],
)
def test_a_file_without_tags_gives_its_words(tmp_path, content):
    task = find_task("ner")
    source = task.layout.find(str(save(tmp_path / "a.txt", content)), "test")
    [[sentence]] = task.stream(source, checked({"task": "ner"}), 10)
    assert sentence[1:3] == (TAMPA[0], None)


def test_a_split_is_noticed_in_rows_of_one_word(read):
    content = "sentence_id,word,tag,split\n1,in,O,train\n1,tampa,B-LOC,train\n2,go,O,test\n"
    with pytest.raises(InputError, match="several splits"):
        read("ner", "a.csv", content)
    assert [s[1:3] for s in read("ner", "a.csv", content, train_rows="split=train").train] == [
        TAMPA
    ]


def test_a_stored_run_keeps_the_column_that_it_began_on(read):
    content = "1\tin\tO\t-\tcoder1\n2\ttampa\tB-LOC\t-\tcoder2\n"
    assert read("ner", "a.txt", content, behavior_version=1).labels == ("coder1", "coder2")
    assert "tag" in read("ner", "a.txt", "word\ttag\nthe\tDET\n", behavior_version=1).labels


def studio(*annotations):
    return {"id": 1, "data": {"text": TEXT}, "annotations": list(annotations)}


MARKED = {"result": [{"from_name": "label", "value": SPAN | {"labels": ["BIRD"]}}]}


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("doccano.jsonl", {"text": TEXT, "label": [[4, 13, "BIRD"]]}),
        ("doccano.csv", {"text": TEXT, "label": [[3, 13, "BIRD"]]}),
        (
            "a.jsonl",
            {"text": TEXT, "entities": [{"start_offset": 4, "end_offset": 13, "label": "BIRD"}]},
        ),
        ("prodigy.jsonl", {"text": TEXT, "spans": [SPAN | {"label": "BIRD"}], "answer": "accept"}),
        ("spacy.json", {"text": TEXT, "annotation": {"entities": [[4, 13, "BIRD"]]}}),
        ("min.json", {"text": TEXT, "ner": [SPAN | {"text": "snowy owl", "labels": ["BIRD"]}]}),
        ("studio.json", studio(MARKED, {"was_cancelled": True, "result": []}, MARKED)),
        ("a.parquet", {"text": TEXT, "spans": [SPAN | {"label": "BIRD"}]}),
    ],
)
def test_spans_become_tags(read, name, record):
    assert first(read("ner", name, [record])) == OWL


def test_prodigys_own_tokens_and_rows_without_entities(read):
    tokens = [{"text": "5", "start": 0, "end": 1}, {"text": "km", "start": 1, "end": 3}]
    spans = [{"start": 1, "end": 3, "label": "UNIT"}]
    records = [{"text": "5km", "tokens": tokens, "spans": spans}, {"text": "no more"}]
    found = [sentence[1:3] for sentence in read("ner", "a.jsonl", records).train]
    assert found == [(("5", "km"), ("O", "B-UNIT")), (("no", "more"), ("O", "O"))]
    assert len(read("ner", "a.json", [studio(MARKED), studio()]).train) == 1


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": TEXT, "label": [[4, 12, "X"]]}, "'snowy ow'.* inside a word"),
        ({"text": TEXT, "label": [[5, 9, "X"]]}, "inside a word"),
        ({"text": TEXT, "label": [[4, 13, "X"], [10, 13, "Y"]]}, "overlaps"),
        ({"text": TEXT, "label": [[4, 99, "X"]]}, "18 characters"),
        (
            {"text": "🦉 a b", "label": [{"start": 3, "end": 4, "text": "a", "label": "X"}]},
            "UTF-16",
        ),
        ({"text": TEXT, "label": "BIRD"}, "should hold spans"),
        ({"text": TEXT, "label": [[0, 3, "X"]], "spans": [[4, 9, "Y"]]}, r"data\.label_column"),
        (studio(MARKED, {"result": []}), "annotations differ"),
    ],
)
def test_spans_that_tags_cannot_hold_are_refused(read, record, message):
    with pytest.raises(InputError, match=message):
        read("ner", "a.jsonl", [record])


@pytest.mark.full
def test_universal_dependencies_have_their_published_sizes(data):
    task = find_task("ner")
    for split, column, sentences, tags in (("test", None, 2_077, 17), ("dev", "xpos", 2_001, 49)):
        source = task.layout.find(str(data / "ud-english-ewt"), split)
        records = task.read(source, checked({"task": "ner", "data.label_column": column}))
        assert (len(records), len(task.label_counts(records))) == (sentences, tags)
