"""Every column is used or named, and one that could change a row's meaning is never dropped."""

import json
import logging

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bert_jax.errors import InputError
from tests.support.runs import in_process
from tests.support.tables import save
from tests.support.tasks import flags_for, task_config

TEXTS = [{"text": "the owl", "label": "A"}, {"text": "the river", "label": "B"}]
PAIRS = [{"query": "owl", "positive": "bird"}, {"query": "river", "positive": "water"}]
ENDINGS = {f"ending{n}": f"way {n}" for n in range(4)}
ANSWERS = {"text": ["owl"], "answer_start": [4]}
SPAN = {"start": 4, "end": 5, "label": "X"}
FILES = {
    "classify": ("classify", TEXTS, {}),
    "numbers": ("classify", [{"text": "a", "score": n} for n in (1.5, 2.5)], {"regression": True}),
    "sets": ("classify", [{"text": "a", "label": x} for x in ("a|b", "b")], {"multi_label": True}),
    "ticks": (
        "classify",
        [{"text": "a", "x": n, "y": 1 - n} for n in (0, 1)],
        {"multi_label": True},
    ),
    "glue": ("sst2", [{"sentence": "a", "label": n} for n in (0, 1)], {}),
    "embed": ("embed", PAIRS, {}),
    "swag": ("swag", [{"sent1": "a", "sent2": "b", **ENDINGS, "label": n} for n in (0, 1)], {}),
    "squad": (
        "squad1",
        [{"id": n, "question": "Who?", "context": "the owl", "answers": ANSWERS} for n in "ab"],
        {},
    ),
    "tags": ("ner", [{"tokens": ["the", x], "ner_tags": ["O", "B-X"]} for x in "ab"], {}),
    "spans": ("ner", [{"text": f"the {x}", "spans": [SPAN]} for x in "ab"], {}),
}
NAMES = st.from_regex(r"(note|origin|when|q)[a-z_]{0,4}x", fullmatch=True)
VALUES = st.one_of(
    st.text(st.sampled_from('bcé 7,;"\t'), min_size=2).map("z{}".format), st.integers(2, 99)
)


def with_column(records, name, *values):
    return [record | {name: value} for record, value in zip(records, values, strict=True)]


@pytest.mark.parametrize("kind", FILES)
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data(), name=NAMES, values=st.tuples(VALUES, VALUES), first=st.booleans())
def test_an_unknown_column_changes_nothing_and_is_named(
    read, caplog, kind, data, name, values, first
):
    task, records, keys = FILES[kind]
    is_flat = task not in ("squad1", "ner", "sst2")
    suffix = data.draw(st.sampled_from(["jsonl", "json", "parquet", *["csv", "xlsx"] * is_flat]))
    wider = with_column(records, name, *map(str, values))
    wider = [{name: None} | record for record in wider] if first else wider
    clean = read(task, f"a.{suffix}", records, **keys)
    caplog.clear()
    found = read(task, f"a.{suffix}", wider, **keys)
    assert (found.labels, found.train) == (clean.labels, clean.train)
    assert f"unused columns: {name}" in caplog.text


@pytest.mark.parametrize("place", [1, 2])
def test_so_does_one_in_a_tag_file(read, caplog, place):
    rows = [["the", "O"], ["owl", "B-X"], ["ran", "O"]]
    lines = [" ".join([*row[:place], f"n{n}", *row[place:]]) for n, row in enumerate(rows)]
    [sentence] = read("ner", "a.txt", "\n".join(lines)).train
    assert sentence[1:3] == tuple(zip(*rows, strict=True))
    assert f"unused columns: {place + 1}" in caplog.text


def test_a_field_that_only_a_late_record_has_is_named_and_checked(read, caplog):
    read("classify", "a.jsonl", [*TEXTS * 5_001, TEXTS[0] | {"remark": "odd"}])
    assert "unused columns: remark" in caplog.text
    with pytest.raises(InputError, match="verdict"):
        read("classify", "a.jsonl", [*TEXTS * 5_001, TEXTS[0] | {"answer": "reject"}])


@pytest.mark.parametrize("kind", ["classify", "sets", "spans", "swag"])
def test_rows_that_prodigy_did_not_accept_are_left_out(read, caplog, kind):
    task, records, keys = FILES[kind]
    judged = with_column(records * 2, "answer", "accept", "accept", "reject", "ignore")
    assert (
        read(task, "a.jsonl", judged, **keys).train == read(task, "a.jsonl", records, **keys).train
    )
    assert "left out: 2 row(s) whose answer is not accept, first " in caplog.text
    assert len(read(task, "a.jsonl", judged, **keys, behavior_version=1).train) == 4


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("status", "Approved", "discarded"),
        ("is_correct", True, False),
        ("set", "train", "test"),
        ("exclude", "", "x"),
    ],
)
def test_another_verdict_is_refused_until_a_key_settles_it(read, name, good, bad):
    judged = with_column(TEXTS * 2, name, good, good, bad, good)
    with pytest.raises(InputError, match=rf"data\.train_rows={name}=.*unused_columns={name}"):
        read("classify", "a.csv", judged)
    assert len(read("classify", "a.csv", judged, train_rows=f"{name}={good}").train) == 3
    assert len(read("classify", "a.csv", judged, unused_columns=name).train) == 4
    with pytest.raises(InputError, match=r"data\.train_rows: .* has no column typo"):
        read("classify", "a.csv", judged, train_rows="typo=1")


def test_a_second_text_and_a_fifth_ending_are_not_dropped(read):
    pairs = with_column(TEXTS, "hypothesis", "x", "y")
    with pytest.raises(InputError, match=r"data\.text_columns to text,hypothesis"):
        read("classify", "a.csv", pairs)
    assert read("classify", "a.csv", pairs, text_columns="text").train[0].texts == ("the owl",)
    with pytest.raises(InputError, match="has ending4"):
        read("swag", "a.csv", with_column(FILES["swag"][1], "ending4", "x", "y"))


@pytest.mark.parametrize(
    ("name", "match", "other"),
    [
        ("is_duplicate", 1, 0),
        ("gold_label", "entailment", "contradiction"),
        ("label", "entailment", "neutral"),
        ("checked", True, False),
        ("relevance", 3, 1),
        ("labels", 1, 2),
        ("cosine", 0.9, 0.1),
    ],
)
def test_embed_trains_on_matches_alone(read, name, match, other):
    judged = with_column(PAIRS, name, match, other)
    with pytest.raises(InputError, match=rf"every row is taken for a match.*train_rows={name}="):
        read("embed", "a.csv", judged)
    [kept] = read("embed", "a.csv", judged, train_rows=f"{name}={match}").train
    assert kept.texts == ("owl", "bird")
    assert len(read("embed", "a.csv", with_column(PAIRS, name, match, match)).train) == 2


@pytest.mark.parametrize(("name", "value"), [("gold_label", "contradiction"), ("label", 0)])
def test_embed_refuses_a_file_without_any_match(read, name, value):
    with pytest.raises(InputError, match="for a match"):
        read("embed", "a.csv", with_column(PAIRS, name, value, value))


@pytest.mark.parametrize(
    ("file", "others"),
    [
        ("a.jsonl", {"negatives": ["x", "y"]}),
        ("a.csv", {"hard_negatives": ["x", "y"]}),
        ("a.csv", {"negative_passage": "x", "Negative 2": "y"}),
        ("a.parquet", {"neg": ["x", "y"], "neg_scores": [0.5, 0.1]}),
        ("a.json", {"negative_ctxs": [{"text": "x"}], "hard_negative_ctxs": [{"text": "y"}]}),
    ],
)
def test_negatives_are_used(read, file, others):
    assert read("embed", file, [PAIRS[0] | others]).train[0].texts == ("owl", "bird", "x", "y")


def test_each_positive_makes_a_pair_and_unknown_negatives_are_refused(read):
    passages = [{"title": "Owl", "text": "It hunts."}]
    records = [{"query": "q", "pos": ["a", "b"], "neg": ["n"]}, {"query": "r", "pos": passages}]
    found = [record.texts for record in read("embed", "a.jsonl", records).train]
    assert found == [("q", "a", "n"), ("q", "b", "n"), ("r", "Owl It hunts.")]
    with pytest.raises(InputError, match=r"a\.jsonl:1 has no pos"):
        read("embed", "a.jsonl", [{"query": "q", "pos": []}])
    with pytest.raises(InputError, match=r"bm25_negative.*further texts"):
        read("embed", "a.csv", with_column(PAIRS, "bm25_negative", "x", "y"))
    old = read("embed", "a.csv", with_column(PAIRS, "negatives", "x", "y"), behavior_version=1)
    assert old.train[0].texts == ("owl", "bird")


def test_every_verb_says_what_it_understood(unbroken, bert, tmp_path, capsys, caplog):
    caplog.set_level(logging.INFO)
    judged = with_column([*TEXTS, TEXTS[0]], "answer", "accept", "accept", "reject")
    file = save(tmp_path / "a.jsonl", with_column(judged, "meta", *"xyz"))
    run = [*flags_for(task_config("classify", unbroken, file, {"train.steps": 1}))]
    run.append(f"--workdir={tmp_path}/run")
    model = [f"--model={tmp_path}/run", f"--data={file}"]
    seen = " ".join(["[CLS]", *bert.tokenizer.encode("the owl").tokens, "[SEP]"])
    labelled = ["left out: 1 row(s)", "counts: 'A' 1, 'B' 1"]
    for command, expected, examples in (
        (["finetune", *run, "--check=all"], [*labelled, "target: A"], None),
        (["finetune", *run], [*labelled, "target: A"], None),
        (["evaluate", *model], labelled, 2),
        (["predict", *model, f"--output={tmp_path}/out/"], [], 3),
    ):
        caplog.clear()
        code, result = in_process(capsys, *command)
        assert code == 0, result
        assert examples in (None, result.get("examples"))
        for line in ("text: text", "label: label", "meta", seen, *expected):
            assert line in caplog.text, (command[0], line)


@pytest.mark.parametrize(
    ("task", "gold", "predicted", "message"),
    [
        ("classify", "text,label\na,pos\nb,Pos\n", "prediction\npos\npos\n", "Spell them alike"),
        ("classify", "text,label\na,pos\nb,neg\n", "prediction\nPos\nneg\n", "Spell them alike"),
        ("classify", "text,label\na,x|y\nb,y\n", "prediction\ny\ny\n", "several labels"),
        ("ner", "a B-PER\nb O\n", "a B-per\nb O\n", "Spell them alike"),
    ],
)
def test_scoring_predictions_refuses_what_training_does(
    tmp_path, capsys, task, gold, predicted, message
):
    data, predictions = save(tmp_path / "a.txt", gold), save(tmp_path / "b.txt", predicted)
    flags = [f"--task={task}", f"--data={data}", f"--predictions={predictions}"]
    code, error = in_process(capsys, "evaluate", *flags)
    assert code == 2 and message in error


def test_predicted_sets_of_the_labels_0_and_1_are_not_ticks(tmp_path, capsys):
    data = save(tmp_path / "a.csv", "text,label\na,0|1\nb,0\n")
    predictions = save(tmp_path / "b.jsonl", (json.dumps({"prediction": ["0", "1"]}) + "\n") * 2)
    flags = [f"--data={data}", f"--predictions={predictions}", "--config.data.multi_label=True"]
    assert in_process(capsys, "evaluate", "--task=classify", *flags)[1]["accuracy"] == 50


def test_a_verdict_is_no_positive_and_two_pairs_need_a_key(read):
    records = with_column([{"query": "q", "document": "p"}] * 2, "answer", "accept", "reject")
    assert [record.texts for record in read("embed", "a.jsonl", records).train] == [("q", "p")]
    with pytest.raises(InputError, match="question,answer or question,passage"):
        read("embed", "a.jsonl", [{"question": "q", "passage": "p", "answer": "yes"}])
