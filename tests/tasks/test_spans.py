import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.checkpoints.sources import open_tokenizer
from bert_jax.config import checked
from bert_jax.data.labelled.splits import Source
from bert_jax.data.labelled.squad import GoldAnswer, Question
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tasks.supervised.base import Setup, find_task
from bert_jax.tasks.supervised.span_windows import END, START, Answer, Span
from tests.support.runs import in_process
from tests.support.texts import wordpiece

SQUAD1, SQUAD2 = find_task("squad1"), find_task("squad2")
NUMBERS = wordpiece(*map(str, range(100)), "q")


def setup(tokenizer=NUMBERS, length=16, step=16):
    changes = {"task": "squad2", "curriculum.seq_lengths": length, "data.window_step": step}
    return Setup(checked({}, changes), tokenizer)


def decoded_gold(kind, questions, setup):
    """What a model that had learnt its targets perfectly would answer."""
    examples = kind.examples(questions, setup, training=True)
    logits = [np.stack([e.targets & START > 0, e.targets & END > 0], 1) * 9.0 for e in examples]
    return kind.decode(questions, examples, logits, setup)


@given(st.integers(0, 60), st.integers(0, 40), st.integers(8, 24), st.integers(1, 30))
def test_every_token_of_the_passage_is_in_a_window(size, asked, length, step):
    question = Question("", "a", "q " * asked, " ".join(map(str, range(size))))
    inputs = [e.inputs[0] for e in SQUAD1.examples([question], setup(NUMBERS, length, step), False)]
    seen = {NUMBERS.vocab[token] for given in inputs for token in given.ids[given.b_start : -1]}
    assert seen == set(question.context.split()) and max(map(len, inputs)) <= length


def test_an_answer_is_a_slice_of_the_untouched_passage():
    context = "  İz met\u00a0ΟΔΥΣ  in 京都."
    questions = [
        Question("", text, "in", context, (GoldAnswer(text, context.index(text)),))
        for text in ("京都", "İz met\u00a0ΟΔΥΣ", "ΟΔΥΣ  in")
    ]
    answers = decoded_gold(SQUAD2, questions, setup(wordpiece("iz", "met", "in", "京", "都"), 9, 1))
    assert [a.text for a in answers] == [context[a.start : a.end] for a in answers]
    assert [a.text for a in answers] == [q.id for q in questions]


def test_the_best_span_is_that_of_a_plain_search_over_all_windows():
    rng, reading = np.random.default_rng(0), setup(length=48, step=20)
    question = Question("", "a", "q q", " ".join(map(str, range(90))))
    examples = SQUAD1.examples([question], reading, training=False)
    for _ in range(20):
        logits = [rng.normal(size=(len(e.inputs[0]), 2)) for e in examples]
        for window in logits:
            window[:4] += 50  # [CLS] and the question
        score, first, last = max(
            (window[i, 0] + window[j, 1], e.inputs[0].ids[i] - 5, e.inputs[0].ids[j] - 5)
            for e, window in zip(examples, logits, strict=True)
            for i in range(4, len(window) - 1)
            for j in range(i, min(i + 30, len(window) - 1))
        )
        [answer] = SQUAD1.decode([question], examples, logits, reading)
        assert answer.text == " ".join(map(str, range(first, last + 1)))
        assert answer.null_odds == pytest.approx(min(w[0].sum() for w in logits) - score)
        assert len({span.text for span in answer.n_best}) == 20


def test_an_empty_passage_gets_a_prediction():
    assert [a.text for a in decoded_gold(SQUAD1, [Question("", "a", "q", "")], setup())] == [""]


def test_the_threshold_is_tuned_on_dev_and_nowhere_else():
    golds, odds = ["x", "x", "x", "", ""], [-1.0, 1.0, 2.0, 2.0, 5.0]
    questions = [
        Question("", "", "", f"passage {n}", (GoldAnswer(g, 0),) * len(g))
        for n, g in enumerate(golds)
    ]
    answers = [Answer("x" * (o <= 0), None, None, o, (Span("x", 0, 1, 0.0),)) for o in odds]
    scored, tuned = SQUAD2.scores(questions, answers), SQUAD2.dev_scores(questions, answers)
    assert (scored["f1"], scored["best_f1"], scored["best_f1_threshold"]) == (60, 80, 1.5)
    # Left out in turn, the five get the thresholds 1.5, 0.5, 1.5, 3.5 and 1.5.
    assert (tuned["f1"], tuned["null_threshold"], tuned["unanswerable_f1"]) == (40, 1.5, 50)


@pytest.mark.parametrize(
    ("qas", "message"),
    [
        ([{"answers": [{"text": "7", "answer_start": 0}]}], r"qas\[0\]: the answer '7' is not at"),
        ([{"answers": []}], "only squad2 allows"),
        ([{}], "has no label"),
        ([{"answers": "7"}], '"answers" cannot be a str'),
        ([{"answers": [{"text": "1"}]}] * 2, "'a' is used twice"),
    ],
)
def test_bad_questions_are_named(tmp_path, qas, message):
    paragraph = {"context": "1 7", "qas": [{"id": "a", "question": "q", **more} for more in qas]}
    (tmp_path / "a.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    with pytest.raises(InputError, match=message):
        questions = SQUAD1.read(Source(files.as_path(tmp_path / "a.json")), setup().config)
        SQUAD1.examples(questions, setup(), training=True)


@pytest.mark.full
@pytest.mark.parametrize(
    ("task", "file", "predictions", "published"),
    [
        ("squad1", "dev-v1.1.json", "v1.1-bert-ensemble.json", (86.206, 92.196)),
        ("squad2", "dev-v2.0-rebuilt.json", "v2.0-bert-single.json", (78.742, 81.775)),
    ],
)
def test_the_leaderboards_predictions_get_their_scores(
    data, capsys, task, file, predictions, published
):
    flags = [f"--data={data}/squad/{file}", f"--predictions={data}/squad/predictions/{predictions}"]
    _, scores = in_process(capsys, "evaluate", f"--task={task}", *flags)
    assert (scores["exact_match"], scores["f1"]) == pytest.approx(published, abs=1e-3)


@pytest.mark.full
def test_the_gold_answers_of_squad_dev_survive_the_windows(data):
    reading = setup(open_tokenizer("google-bert/bert-base-uncased"), 384, 128)
    questions = SQUAD1.read(Source(files.as_path(data / "squad/dev-v1.1.json")), reading.config)
    answers = decoded_gold(SQUAD1, questions, reading)
    print(scores := SQUAD1.scores(questions, answers))
    assert scores["f1"] > 99
