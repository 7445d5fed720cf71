"""Scores without fine-tuning, against NumPy, scikit-learn and a run's own evaluation."""

import re

import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import Ridge as TheirRidge

import bert_jax
from bert_jax import InputError
from bert_jax.evaluation.ridge import PENALTIES, Ridge
from bert_jax.parts import Probe, register
from tests.support.runs import CHECKOUT, column, in_process, micro_config, rows
from tests.support.tables import save
from tests.support.tasks import classify_file, conll_file

PAIRS = [("the owl", "owl the"), ("old river", "river old old"), ("a mouse", "a mouse")]


def pairs_file(path, pairs=PAIRS):
    return save(path, [{"sentence_good": a, "sentence_bad": b, "UID": "x"} for a, b in pairs])


def ridge_by_hand(x, y):
    """scikit-learn's ridge, with the penalty of the least GCV error by the hat matrix."""
    mean, scale, n = x.mean(0), x.std(0), len(x)
    z = (x - mean) / scale

    def error(penalty):
        hat = z @ np.linalg.solve(z.T @ z + n * penalty * np.eye(z.shape[1]), z.T) + 1 / n
        return ((y - hat @ y) ** 2).sum() / (1 - np.trace(hat) / n) ** 2

    fitted = TheirRidge(n * min(PENALTIES, key=error)).fit(z, y)
    return lambda new: fitted.predict((new - mean) / scale)


@pytest.mark.parametrize(("count", "noise"), [(200, 0.1), (30, 3.0)])
def test_ridge_is_scikit_learns(count, noise):
    rng, ridge = np.random.default_rng(0), Ridge(12, 3)
    x = rng.normal(3, np.arange(1, 13), (count, 12))
    y = x @ rng.normal(0, 0.1, (12, 3)) + rng.normal(0, noise, (count, 3))
    for part in np.array_split(np.arange(count), 3):
        ridge.add(x[part], y[part])
    np.testing.assert_allclose(ridge.solve()(x), ridge_by_hand(x, y)(x), atol=1e-4)


def test_minimal_pairs_follow_from_the_sentences_scores(bert, tmp_path, caplog):
    caplog.set_level("INFO")
    pairs_file(tmp_path / "a.jsonl", PAIRS[:2])
    pairs_file(tmp_path / "b.csv", [PAIRS[2], ("owl " * 600, "owl")])
    save(tmp_path / "README.md", "About")
    good, bad = (bert.score(side) for side in zip(*PAIRS[:2], strict=True))
    margins = np.append(good - bad, 0)
    expected = {"accuracy": 100 * (margins > 0).mean(), "probability": 100 * expit(margins).mean()}
    assert bert.evaluate("minimal_pairs", tmp_path) == pytest.approx(
        expected | {"pairs": 3}, abs=1e-3
    )
    assert "README.md" in caplog.text and "Left out 1 pair" in caplog.text
    limited = {"eval.minimal_pairs.limit": 1}
    assert bert.evaluate("minimal_pairs", tmp_path, overrides=limited)["pairs"] == 2


def test_by_word_also_masks_the_later_pieces(bert):
    bert = bert.replace(params=jax.tree.map(lambda weight: 3 * weight, bert.params))
    text = "owlriver the"
    pieces = bert.tokenizer.encode(text)
    assert not all(pieces.word_starts)
    ids = [bert.tokenizer.cls_id, *pieces.ids, bert.tokenizer.sep_id]
    starts, masked = [True, *pieces.word_starts, True], np.tile(ids, (len(pieces.ids), 1))
    for place, row in enumerate(masked, 1):
        row[place : starts.index(True, place + 1)] = bert.tokenizer.mask_id
    logits = np.asarray(bert.module.apply({"params": bert.params}, masked).logits["mlm"], float)
    scores = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    expected = sum(scores[n, n + 1, token] for n, token in enumerate(pieces.ids))
    assert bert.score(text, by_word=True)[0] == pytest.approx(expected, abs=1e-3)
    assert abs(bert.score(text)[0] - expected) > 1e-2


def test_a_classifiers_probe_is_ridge_on_the_mean_vector(bert, unbroken, tmp_path, capsys):
    def features(name, count, seed):
        table = np.loadtxt(classify_file(tmp_path / name, count, seed), str, delimiter=",")[1:]
        out = bert.encode(table[:, 0].tolist(), truncate=True)
        return out.sequence.sum(1, dtype=float) / out.mask.sum(1, keepdims=True), table[:, 1]

    (x, y), (dev, gold) = features("train.csv", 90, 0), features("dev.csv", 90, 1)
    names = np.unique(y)
    predicted = names[ridge_by_hand(x, np.where(y[:, None] == names, 1.0, -1.0))(dev).argmax(1)]
    flags = [f"--model={unbroken}", "--task=classify", f"--data={tmp_path}"]
    accuracy = in_process(capsys, "probe", *flags)[1]["accuracy"]
    assert accuracy == pytest.approx(100 * (predicted == gold).mean()) and accuracy > 45


@pytest.mark.parametrize(
    ("keys", "labels", "score"),
    [
        ({"data.regression": True}, (0.5, 4.0), "pearson"),
        ({"data.multi_label": True}, ("a|b", "c"), "micro_f1"),
    ],
)
def test_numbers_and_sets_of_labels_are_probed(bert, tmp_path, keys, labels, score):
    for name in ("train.csv", "dev.csv"):
        both = zip(("the owl", "old river"), labels, strict=True)
        save(tmp_path / name, [{"text": text, "label": label} for text, label in both] * 10)
    assert bert.probe("classify", tmp_path, keys)[score] == pytest.approx(100)


def test_a_run_logs_its_probes_and_trains_as_without(unbroken, corpus, tmp_path, capsys):
    page = (CHECKOUT / "docs/evaluation.md").read_text()
    own = save(tmp_path / "own_probe.py", re.findall(r"```python\n(.*?)```", page, re.S)[-1])
    texts = save(tmp_path / "texts.txt", "the owl\nold river\n")
    flags = [f"--import={own}", "--task=fluency", f"--data={texts}", f"--model={unbroken}"]
    _, fluency = in_process(capsys, "evaluate", *flags)
    conll_file(tmp_path / "eng.train"), conll_file(tmp_path / "eng.testa", seed=1)
    keys = {"eval.probes": ("entities", "fluency"), "eval.fluency.path": texts}
    keys["eval.standard_tokens"] = 256
    bert = bert_jax.train(
        micro_config(corpus, keys | {"eval.entities.path": tmp_path}), tmp_path / "run"
    )
    assert column(tmp_path / "run", "loss") == column(unbroken, "loss")
    scored = [row for row in rows(tmp_path / "run") if "heldout_mlm_loss" in row]
    assert len(scored) > 1 and all("heldout_entities_f1" in row for row in scored)
    assert scored[-1]["heldout_fluency_likelihood"] == pytest.approx(
        fluency["likelihood"], abs=1e-4
    )
    assert scored[-1]["heldout_entities_f1"] == bert.probe("ner", tmp_path)["f1"] > 80
    loss = bert.evaluate("mlm", corpus)["standard_mlm_loss"]
    assert loss == pytest.approx(scored[-1]["heldout_standard_mlm_loss"], abs=1e-5)


def test_a_probe_that_cannot_be_scored_is_refused_before_the_run(corpus, tmp_path):
    @register("without_scores")
    class Unreadable(Probe):
        def read(self):
            raise InputError("its data is gone")

    for keys, message in (
        ({"eval.probes": "pos"}, r"eval\.pos\.path"),
        ({"eval.probes": "without_scores"}, "its data is gone"),
        ({"eval.probes": "minimal_pairs", "eval.minimal_pairs.path": tmp_path}, "no pairs"),
    ):
        with pytest.raises(InputError, match=message):
            bert_jax.train(micro_config(corpus, keys), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_what_does_not_fit_a_probe_is_refused(bert, corpus, tmp_path):
    headless = bert.replace(params={name: bert.params[name] for name in ("embeddings", "encoder")})
    file = pairs_file(tmp_path / "a.csv")
    for call, message in (
        (lambda: headless.evaluate("minimal_pairs", file), "MLM head"),
        (lambda: bert.evaluate("mlm", corpus, overrides={"eval.mlm.length": 4_096}), "takes"),
        (lambda: bert.evaluate("mlm", corpus, overrides={"data.encoding": "x"}), "no effect"),
        (lambda: bert.evaluate("minimal_pairs", pairs_file(file, [("a", " ")])), r"a\.csv:2 lacks"),
        (lambda: bert.probe("squad1", tmp_path), "classifying and tagging"),
        (lambda: bert.probe("ner", tmp_path, {"train.learning_rate": 1.0}), "no effect"),
    ):
        with pytest.raises(InputError, match=message):
            call()
