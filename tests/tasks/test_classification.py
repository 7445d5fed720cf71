import numpy as np
import pytest

from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base import find_task
from bert_jax.tasks.supervised.text_tables import Text
from tests.support.runs import in_process


def evaluate(capsys, folder, task, header, gold, predicted):
    texts = "a\t" * header.count("\t")
    rows = "".join(f"{texts}{label}\n" for label in gold)
    (folder / "dev.tsv").write_text(f"{header}\n{rows}")
    lines = [f"{index}\t{label}\n" for index, label in enumerate(predicted)]
    (folder / "ours.tsv").write_text("index\tprediction\n" + "".join(reversed(lines)))
    flags = [f"--data={folder}/dev.tsv", f"--predictions={folder}/ours.tsv"]
    return in_process(capsys, "evaluate", f"--task={task}", *flags)[1]


def test_scores_are_those_worked_out_by_hand(tmp_path, capsys):
    gold, predicted = "1111000000", "1110110000"  # 3 hits, 1 miss, 2 false alarms, 4 rejections
    pairs = "question1\tquestion2\tis_duplicate"
    assert evaluate(capsys, tmp_path, "qqp", pairs, gold, predicted) == pytest.approx(
        {"examples": 10, "accuracy": 70, "f1": 100 * 6 / 9}
    )
    scores = evaluate(capsys, tmp_path, "cola", "sentence\tlabel", gold, predicted)
    assert scores["matthews"] == pytest.approx(100 * (12 - 2) / np.sqrt(5 * 4 * 6 * 5))
    gold, predicted = [0, 1, 2, 5], [0.5, 3, 2, 4]
    scores = evaluate(capsys, tmp_path, "stsb", "sentence1\tsentence2\tscore", gold, predicted)
    assert scores["spearman"] == pytest.approx(100 * (1 - 6 * 2 / (4 * 15)))
    assert scores["pearson"] == pytest.approx(100 * np.corrcoef(gold, predicted)[0, 1])
    assert "3 predictions for 4" in evaluate(
        capsys, tmp_path, "sst2", "sentence\tlabel", "0101", "010"
    )


def test_constant_predictions_score_0_with_a_warning(tmp_path, capsys, caplog):
    assert evaluate(capsys, tmp_path, "cola", "sentence\tlabel", "0101", "1111")["matthews"] == 0
    assert "collapsed to one class" in caplog.text


def test_a_models_labels_are_matched_by_name_or_refused():
    assert find_task("mnli").own_labels(["CONTRADICTION", "Neutral", "entailment"], "m") == (
        "contradiction",
        "neutral",
        "entailment",
    )
    assert find_task("sst2").own_labels(["LABEL_0", "LABEL_1"], "m") == ("negative", "positive")
    with pytest.raises(InputError, match="id2label"):
        find_task("rte").own_labels(["LABEL_0", "LABEL_1"], "m")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["pos", "neg", "Pos"], "line 2 has the label 'Pos'"),
        (["né", "ne\u0301."], "Spell them alike"),
        (["a", "a"], "all after it"),
        ([str(n / 7) for n in range(20)], "data.regression"),
    ],
)
def test_labels_that_look_like_a_mistake_are_refused(labels, message):
    records = [Text(f"line {n}", str(n), ("a",), label) for n, label in enumerate(labels)]
    with pytest.raises(InputError, match=message):
        find_task("classify").labels_in(records, checked({"task": "classify"}))
