"""Several labels, imbalance, stopping early, and training only a part of the weights."""

import json
import random
import shutil

import jax
import numpy as np
import pytest
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.inference import task_files
from bert_jax.model import Bert
from bert_jax.tasks.scores import analysis, label_scores, thresholds
from bert_jax.tasks.supervised.base.weighting import Weighting, balancing
from bert_jax.tasks.supervised.labelled_data import LabelledData
from bert_jax.training.run import run_training
from tests.support.models import architecture, random_params
from tests.support.runs import column, flat, in_process, rows, snapshot, weights
from tests.support.tasks import PLACES, filler, task_config, task_file, write_table

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def multi(unbroken, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("multi"), random.Random(0)
    sets = [rng.sample(PLACES, n % 3) for n in range(48)]
    table = [(" ".join([*own, *filler(rng, 2)]), "|".join(own)) for own in sets]
    file = write_table(folder / "train.csv", ("text", "label"), table)
    changes = {"data.multi_label": True, "data.class_weights": "balanced"}
    return (
        folder / "run",
        file,
        run_training(task_config("classify", unbroken, file, changes), folder / "run"),
    )


def test_several_labels_are_learnt_and_the_threshold_goes_with_the_model(multi, tmp_path, capsys):
    workdir, file, result = multi
    assert result["micro_f1"] > 90 and result["threshold"] != 0.5
    export(open_model(workdir), tmp_path / "export")
    assert open_model(tmp_path / "export").null_threshold == result["null_threshold"]
    expected = bert_jax.load(workdir).evaluate("classify", file)
    assert expected["micro_f1"] >= result["micro_f1"]  # Its threshold was tuned on this file.
    for model, output in ((workdir, "a.tsv"), (tmp_path / "export", "a.jsonl")):
        in_process(
            capsys, "predict", f"--data={file}", f"--model={model}", f"--output={tmp_path / output}"
        )
        flags = [
            "--task=classify",
            "--config.data.multi_label=True",
            f"--predictions={tmp_path / output}",
        ]
        for how in ([f"--model={model}"], flags):
            _, scores = in_process(capsys, "evaluate", f"--data={file}", *how)
            assert scores == pytest.approx(expected)
    assert bert_jax.load(workdir).predict("river forest old").labels == ("forest", "river")


@pytest.mark.full
def test_several_labels_have_the_same_loss_on_a_mesh(multi, unbroken, tmp_path, eight_devices):
    changes = {"data.multi_label": True, "train.steps": 3, "train.log_every": 1}
    config = task_config("classify", unbroken, multi[1], changes)
    run_training(config, tmp_path / "one")
    with eight_devices():
        run_training(checked(config, {"mesh.fsdp": 2, "mesh.tensor": 2}), tmp_path / "mesh")
    np.testing.assert_allclose(*(column(tmp_path / x, "loss") for x in ("one", "mesh")), atol=1e-4)


def test_a_run_from_before_the_switch_resumes_with_its_bars_as_classes(unbroken, tmp_path):
    table = [(place, f"place|{place}") for place in PLACES] * 8
    file, run = write_table(tmp_path / "a.csv", ("text", "label"), table), tmp_path / "run"
    config = task_config("classify", unbroken, file, {"train.steps": 8, "eval.every": 4})
    stated = checked(config, {"behavior_version": 1, "train.checkpoint_every": 4})
    run_training(stated, run)
    last, stored = weights(run, 8), json.loads((run / "config.json").read_text())
    del stored["data"]["multi_label"], stored["behavior_version"]
    (run / "config.json").write_text(json.dumps(stored))
    shutil.rmtree(run / "checkpoints/8")
    with pytest.raises(InputError, match=r"data\.multi_label=False"):
        run_training(config, tmp_path / "new")
    run_training(config, run)
    np.testing.assert_array_equal(weights(run, 8), last)


def test_the_scores_and_the_threshold_are_scikit_learns():
    gold = RNG.random((200, 4)) < 0.3
    probabilities = (0.3 * gold + 0.7 * RNG.random(gold.shape)).round(2)
    sets = [*map(np.flatnonzero, gold)]
    predicted = probabilities > thresholds.best_for_micro_f1(list(probabilities), sets)
    precision, recall, _ = metrics.precision_recall_curve(gold.ravel(), probabilities.ravel())
    assert label_scores.multi_label_scores(
        sets, [*map(np.flatnonzero, predicted)]
    ) == pytest.approx(
        {
            "micro_f1": 100 * (2 * precision * recall / (precision + recall)).max(),
            "macro_f1": 100 * metrics.f1_score(gold, predicted, average="macro"),
            "accuracy": 100 * metrics.accuracy_score(gold, predicted),
        }
    )
    a, b = RNG.choice([*"xyz"], (2, 99))
    assert label_scores.class_scores(a, b, ("matthews", "macro_f1", "f1"), "x") == pytest.approx(
        {
            "matthews": 100 * metrics.matthews_corrcoef(a, b),
            "macro_f1": 100 * metrics.f1_score(a, b, average="macro"),
            "f1": 100 * metrics.f1_score(a == "x", b == "x"),
        }
    )
    classes, matrix = analysis.class_tables(a.tolist(), b.tolist()).values()
    expected = 100 * np.array(metrics.precision_recall_fscore_support(a, b)[:3]).T
    np.testing.assert_allclose(np.array(classes)[1:, 1:4].astype(float), expected, atol=0.051)
    np.testing.assert_array_equal(
        np.array(matrix)[1:, 1:].astype(int), metrics.confusion_matrix(a, b)
    )
    labels = RNG.choice(3, 50, p=[0.8, 0.1, 0.1])
    expected = compute_class_weight("balanced", classes=np.arange(3), y=labels)
    np.testing.assert_allclose(balancing(labels, 3), expected)


@pytest.mark.full
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_weighted_and_multi_label_losses_are_pytorchs(smoothing):
    import torch
    from torch.nn import functional

    logits, labels = RNG.normal(size=(1, 20, 3)).astype(np.float32), RNG.integers(3, size=(1, 20))
    ticks, is_real = (RNG.random(logits.shape) < 0.4).astype(np.float32), np.arange(20)[None] < 17
    ours, factors = Weighting((0.2, 1.0, 5.0), smoothing), torch.tensor([0.2, 1.0, 5.0])
    x, y = torch.tensor(logits[0, :17], requires_grad=True), torch.tensor(labels[0, :17])
    soft = torch.tensor(ticks[0, :17]) * (1 - smoothing) + smoothing / 2
    for loss, theirs in (
        (
            lambda z: ours.cross_entropy(z, labels, is_real) / ours.count(labels, is_real),
            functional.cross_entropy(x, y, factors, label_smoothing=smoothing),
        ),
        (
            lambda z: ours.binary(z, ticks)[0, :17].mean(),
            functional.binary_cross_entropy_with_logits(x, soft, pos_weight=factors),
        ),
    ):
        value, gradient = jax.value_and_grad(loss)(logits)
        assert value == pytest.approx(theirs.item(), rel=1e-5)
        np.testing.assert_allclose(gradient[0, :17], torch.autograd.grad(theirs, x)[0], atol=1e-6)


def test_patience_ends_a_run_for_good_and_its_report_shows_the_mistakes(unbroken, tmp_path, capsys):
    file, wrong = task_file("classify", tmp_path), tmp_path / "dev.csv"
    wrong.write_text(file.read_text().replace("RIVER", "FOREST") + "<b>river</b>,VILLAGE\n")
    changes = {"data.dev": wrong, "eval.metric": "loss", "eval.patience": 2, "eval.every": 10}
    config = task_config(
        "classify", unbroken, file, changes | {"train.checkpoint_every": 5, "train.keep_last": 3}
    )
    result = run_training(config, run := tmp_path / "run")
    losses = {row["step"]: row["dev_loss"] for row in rows(run) if "dev_loss" in row}
    assert min(losses, key=losses.get) == result["step"] == max(losses) - 20 < 100

    bert, dev = bert_jax.load(run), LabelledData.read(config).devs["dev"]
    predicted = bert.predict([record.texts[0] for record in dev])
    probabilities = [list(own.probabilities.values()) for own in predicted]
    expected = metrics.log_loss([record.label for record in dev], probabilities, labels=bert.labels)
    assert result["loss"] == pytest.approx(expected, abs=1e-4)

    before = snapshot(run / "checkpoints")
    assert run_training(config, run) == result and snapshot(run / "checkpoints") == before
    shutil.rmtree(run / f"checkpoints/{max(losses)}")
    assert run_training(config, run) == result and column(run, "step")[-1] == max(losses)
    in_process(capsys, "report", f"--workdir={run}")
    page = (run / "report/report.html").read_text()
    assert all(title in page for title in ("each class", "Confusion matrix", "confident mistakes"))
    assert "dev.csv:" in page and "<b>" not in page


def test_a_dev_split_is_stratified_and_the_same_for_every_seed(tmp_path):
    table = [(f"text {n}", int(n % 10 == 0)) for n in range(200)]
    file = write_table(tmp_path / "a.csv", ("text", "label"), table)

    def split(**keys):
        changes = {"data.dev": None, "data.dev_fraction": 0.2} | keys
        return LabelledData.read(task_config("classify", None, file, changes))

    train, dev = (data := split()).train, data.devs["dev"]
    assert [record.label for record in dev].count("1") == 4 and len(dev) == 40
    assert not set(train) & set(dev) and len(train) == 160
    assert split(seed=1).devs["dev"] == dev != split(**{"data.dev_seed": 1}).devs["dev"]


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        ("classify", {"eval.metric": "f2"}, "eval.metric is f2, but its scores are .*macro_f1"),
        ("ner", {"eval.metric": "f2"}, "eval.metric is f2, but its scores are .*recall"),
        ("classify", {"eval.patience": 1, "data.dev": None}, "needs dev data"),
        ("classify", {"data.dev_fraction": 0.1}, "has no effect"),
        ("classify", {"data.class_weights": (1, 2)}, "has 2 numbers"),
        ("classify", {"train.freeze": ("encoder/layer_9",)}, "matches no weight"),
        ("squad2", {"train.label_smoothing": 0.1}, "for classifiers and taggers"),
        ("swag", {"data.multi_label": True}, "only for finetune:classify"),
    ],
)
def test_what_would_have_no_effect_is_refused_before_the_run(
    unbroken, tmp_path, task, changes, message
):
    with pytest.raises(InputError, match=message):
        run_training(
            task_config(task, unbroken, task_file(task, tmp_path), changes), tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()


def test_the_last_layer_at_cls_alone_gives_the_same_logits_with_dropout():
    module = Bert(architecture(), heads=("pooler", "classifier"), num_labels=3)
    inputs = {
        "token_ids": RNG.integers(50, size=(2, 12)),
        "mask": np.array([[1] * 5 + [2] * 7] * 2),
    }
    inputs |= {"cls_positions": np.array([[0, 5]] * 2), "dropout_keys": np.uint32([[1, 2], [3, 4]])}
    whole, short = (
        jax.jit(module.clone(heads_only=only).apply)({"params": random_params(module)}, **inputs)
        for only in (False, True)
    )
    assert short.sequence.shape[1] == 2
    np.testing.assert_allclose(short.logits["classifier"], whole.logits["classifier"], atol=1e-5)


def test_inference_on_eight_devices_gives_one_devices_outputs(multi, eight_devices, monkeypatch):
    rng, bert = random.Random(0), bert_jax.load(multi[0])
    texts, used = [" ".join(filler(rng)) for _ in range(700)], set()

    def outputs():
        labels = [list(own.probabilities.values()) for own in bert.predict(texts)]
        return flat([bert.encode(texts).sequence, bert.embed(texts), np.array(labels)])

    alone, get = outputs(), jax.device_get
    monkeypatch.setattr(
        jax, "device_get", lambda x: used.update(jax.tree.leaves(x)[0].devices()) or get(x)
    )
    with eight_devices():
        np.testing.assert_allclose(outputs(), alone, atol=1e-5)
    assert len(used) == 8


@pytest.mark.parametrize(
    ("task", "output"), [("classify", "a.tsv"), ("classify", "a.jsonl"), ("ner", "a.txt")]
)
def test_predict_in_parts_writes_the_same_file(
    unbroken, tmp_path, capsys, monkeypatch, task, output
):
    file = task_file(task, tmp_path)
    run_training(
        task_config(task, unbroken, file, {"train.steps": 1, "data.dev": None}), tmp_path / "run"
    )

    def predicted(*more):
        flags = [f"--data={file}", f"--model={tmp_path}/run", f"--output={tmp_path / output}"]
        assert in_process(capsys, "predict", *flags, "--overwrite", *more)[1]["examples"] == 48
        return (tmp_path / output).read_text().splitlines()

    whole = predicted()
    monkeypatch.setattr(task_files, "RECORDS_AT_ONCE", 7)
    if output != "a.jsonl":
        assert predicted() == whole
        return
    exact, parts, rough = (
        flat([json.loads(line)["probabilities"] for line in lines])
        for lines in (whole, predicted(), predicted("--dtype=bfloat16"))
    )
    assert abs(parts - exact).max() < 1e-6 < abs(rough - exact).max() < 0.02
