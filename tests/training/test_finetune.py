"""Whole fine-tuning runs of the micro model, and what the other verbs make of them."""

import functools
import json
import shutil

import numpy as np
import pytest

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.classification import Classification
from bert_jax.training.run import run_training
from tests.support.models import saved_model
from tests.support.processes import alone, on_pod
from tests.support.runs import column, flat, in_process, rows, weights
from tests.support.tasks import (
    FITTING_SEED,
    classify_file,
    flags_for,
    task_config,
    task_file,
    write_table,
)
from tests.support.texts import wordpiece

SHORT = {"train.steps": 9, "eval.every": None, "train.log_every": 1}


@pytest.fixture(scope="module")
def fitted(unbroken, tmp_path_factory):
    @functools.cache
    def run(task):
        folder = tmp_path_factory.mktemp(task)
        file = task_file(task, folder)
        config = task_config(task, unbroken, file, FITTING_SEED if task == "classify" else {})
        return folder / "run", file, run_training(config, folder / "run")

    return run


@pytest.mark.parametrize("task", ["classify", "swag", "squad2", "ner"])
def test_each_head_fits_and_every_way_of_scoring_it_agrees(fitted, task, tmp_path, capsys):
    workdir, file, result = fitted(task)
    name = "accuracy" if task == "swag" else "f1"
    assert result["examples"] == 48 and result[name] > 95
    assert rows(workdir)[-1][f"dev_{name}"] == result[name]
    assert result["loss"] == pytest.approx(rows(workdir)[-1]["loss"], abs=0.2)
    flags = [f"--data={file}"]  # The model knows its task.
    export(open_model(workdir), tmp_path / "exported")
    for model in (workdir, tmp_path / "exported", f"{workdir},{tmp_path}/exported"):
        _, scores = in_process(capsys, "evaluate", *flags, f"--model={model}")
        assert scores == pytest.approx(
            {k: v for k, v in result.items() if k not in ("step", "loss")}, abs=1e-3
        )
    predict = ["predict", *flags, f"--model={workdir}", f"--output={tmp_path}/out/"]
    _, written = in_process(capsys, *predict)
    _, scores = in_process(
        capsys, "evaluate", *flags, f"--task={task}", f"--predictions={written['output']}"
    )
    assert scores[name] == result[name]
    assert "--overwrite" in in_process(capsys, *predict)[1]
    if task == "squad2":
        assert len(json.loads((tmp_path / "out/null_odds.json").read_text())) == 48


def test_predict_on_raw_text(fitted):
    classifier, chooser, answerer, tagger = (
        bert_jax.load(fitted(task)[0]) for task in ("classify", "swag", "squad2", "ner")
    )
    assert [p.label for p in classifier.predict(["old river of", "the forest and"])] == [
        "RIVER",
        "FOREST",
    ]
    assert sum(classifier.predict("river").probabilities.values()) == pytest.approx(1)
    assert chooser.predict("some keeper", ["the old", "the quiet owl", "the bridge"]).label == 1
    assert answerer.predict("the keeper", "quiet old Owl  river near")[:3] == ("Owl  river", 10, 20)
    assert tagger.predict("the old  Mouse River and").entities == (("AT", "Mouse River", 9, 20),)
    assert tagger.predict([["some", "Owl", "and"]])[0].tags == ("O", "B-WHO", "O")
    assert classifier.predict([]) == []
    with pytest.raises(InputError, match="passage"):
        answerer.predict("the keeper")


def test_labels_go_by_name_in_ensembles_and_in_init_from(fitted, tmp_path, capsys):
    workdir, file, _ = fitted("classify")
    saved = open_model(workdir)
    head = {name: -0.5 * weight[..., ::-1] for name, weight in saved.params["classifier"].items()}
    contrary = type(saved)(
        "", saved.config, saved.tokenizer, saved.params | {"classifier": head}, saved.labels[::-1]
    )
    export(contrary, tmp_path / "contrary")
    flags = ["--task=classify", f"--data={file}", f"--output={tmp_path}/out.jsonl"]
    in_process(capsys, "predict", *flags, f"--model={workdir},{tmp_path}/contrary")
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])["probabilities"]
    own = (
        bert_jax.load(workdir).predict(file.read_text().splitlines()[1].split(",")[0]).probabilities
    )
    expected = np.array(list(own.values())) ** 0.25  # The logits' mean is a quarter of them.
    np.testing.assert_allclose(list(first.values()), expected / expected.sum(), atol=1e-4)

    run_training(
        task_config("classify", tmp_path / "contrary", file, {"train.steps": 1, "train.warmup": 1}),
        tmp_path / "next",
    )
    np.testing.assert_array_equal(
        open_model(tmp_path / "next").params["classifier"]["kernel"], head["kernel"][:, ::-1]
    )


def test_another_task_can_start_from_a_fine_tuned_run(fitted, tmp_path, caplog):
    numbers = [(" ".join(["owl"] * n + ["old"] * (5 - n)), n / 2) for n in range(6)] * 8
    file = write_table(tmp_path / "a.csv", ("text", "label"), numbers)
    config = task_config("classify", fitted("ner")[0], file, {"data.regression": True})
    assert run_training(config, tmp_path / "run")["pearson"] > 95
    assert "these heads are new: pooler, classifier" in caplog.text
    assert bert_jax.load(tmp_path / "run").predict("owl owl owl owl old") == pytest.approx(
        2, abs=0.4
    )


def test_the_best_epoch_is_kept_and_is_the_model_also_after_resuming(
    unbroken, tmp_path, monkeypatch
):
    config = task_config(
        "classify", unbroken, task_file("classify", tmp_path), SHORT | {"train.steps": 12}
    )
    scripted = iter([10.0, 90.0, KeyboardInterrupt, 50.0, 20.0])

    def scores(self, records, predictions):
        if (score := next(scripted)) is KeyboardInterrupt:
            raise score
        return {"accuracy": score}

    monkeypatch.setattr(Classification, "scores", scores)
    with pytest.raises(KeyboardInterrupt):
        run_training(config, tmp_path / "run")
    result = run_training(config, tmp_path / "run")
    assert result == run_training(config, tmp_path / "run")
    [loss] = (row["dev_loss"] for row in rows(tmp_path / "run") if row["step"] == 6)
    assert result == {"step": 6, "examples": 48, "accuracy": 90, "loss": loss}
    model = bert_jax.load(tmp_path / "run")
    assert (model.step, model.steps) == (6, [6, 12])
    assert [row["step"] for row in rows(tmp_path / "run") if "dev_accuracy" in row] == [3, 6, 9, 12]


def test_a_cased_model_stays_cased(tmp_path):
    export(saved_model(wordpiece("owl", "Owl", lowercase=False), num_layers=1), tmp_path / "cased")
    file = write_table(tmp_path / "in.csv", ("text", "label"), [("Owl", "name"), ("owl", "bird")])
    config = task_config("classify", tmp_path / "cased", file, {"train.steps": 60})
    assert run_training(config, tmp_path / "run")["accuracy"] == 100
    assert bert_jax.load(tmp_path / "run").predict("Owl").label == "name"


def test_a_killed_run_and_one_on_two_hosts_end_as_the_plain_one(unbroken, tmp_path):
    source = shutil.copytree(unbroken, tmp_path / "source")
    changes = SHORT | {
        "data.dev": str(classify_file(tmp_path / "dev.csv", 5)),
        "train.batch_size": 15,
    }
    config = task_config("classify", source, task_file("classify", tmp_path), changes)
    result = run_training(config, tmp_path / "plain")
    ended = on_pod(2, ["finetune", *flags_for(config), f"--workdir={tmp_path}/pod"])
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout.splitlines()[-1]) == result and result["examples"] == 5
    np.testing.assert_allclose(
        column(tmp_path / "pod", "loss"), column(tmp_path / "plain", "loss"), atol=1e-4
    )

    script = "from tests.support.micro_config import arrange; arrange('SIGKILL', 'step', '6')"
    (tmp_path / "faulty.py").write_text(
        f"{script}\nfrom bert_jax.configs import finetune\nget_config = finetune.get_config\n"
    )
    flags = [f"--config={tmp_path}/faulty.py:classify", *flags_for(config)[1:]]
    assert alone(["finetune", *flags, f"--workdir={tmp_path}/killed"]).returncode == -9
    assert bert_jax.load(tmp_path / "killed").steps == [4]
    shutil.rmtree(source)
    assert run_training(config, tmp_path / "killed") == result
    np.testing.assert_array_equal(weights(tmp_path / "killed", 9), weights(tmp_path / "plain", 9))

    task_file("classify", tmp_path, seed=1)
    with pytest.raises(InputError, match=r"fingerprint of data\.train"):
        run_training(config, tmp_path / "killed")
    classify_file(tmp_path / "dev.csv", 6)
    with pytest.raises(InputError, match="best step with other data"):
        run_training(checked(config, {"train.steps": 12}), tmp_path / "killed", accept_changes=True)


def test_frozen_features_are_computed_once_and_leave_the_encoder_alone(
    unbroken, tmp_path, capsys, caplog, monkeypatch
):
    monkeypatch.setenv("BERT_JAX_CACHE", str(tmp_path / "cache"))
    caplog.set_level("INFO", "bert_jax")
    file = task_file("ner", tmp_path)
    changes = {"readout.layers": (0, -1), "readout.bilstm_size": 16, "model.dropout": 0.0}
    config = task_config("ner:frozen", unbroken, file, changes | {"train.learning_rate": 2e-2})
    result = run_training(config, tmp_path / "run")
    assert result["f1"] > 95 and caplog.text.count("Computing") == 1
    assert caplog.text.count("Reusing") == 1  # Here, dev is the training file.
    before, after = open_model(unbroken).params, open_model(tmp_path / "run").params
    for part in ("embeddings", "encoder"):
        np.testing.assert_array_equal(flat(before[part]), flat(after[part]))
    _, live = in_process(
        capsys, "evaluate", "--task=ner", f"--data={file}", f"--model={tmp_path}/run"
    )
    assert live["f1"] == result["f1"]
    with pytest.raises(InputError, match="BiLSTM"):
        export(open_model(tmp_path / "run"), tmp_path / "exported")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"init_from": None}, "Set --config.init_from"),
        ({"curriculum.seq_lengths": (128,)}, "model.max_positions is 64"),
        ({"readout.layers": (-4,)}, "readout.layers: there is no layer -4"),
        ({"task": "mrpc", "data.regression": True}, "labels of mrpc are not numbers"),
        ({"masking.rate": 0.3}, "no effect in fine-tuning"),
        ({"model.num_layers": 3}, "is another model"),
        ({"data.dev": "dev.csv"}, r"dev\.csv:2: the label 'SEA'"),
        ({"data.train": None, "data.path": "."}, "data.path: .* no file named like train"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(
    unbroken, tmp_path, monkeypatch, changes, message
):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "dev.csv", ("text", "label"), [("a", "SEA")])
    with pytest.raises(InputError, match=message):
        run_training(
            task_config("classify", unbroken, classify_file(tmp_path / "a.csv"), changes),
            tmp_path / "run",
        )
    assert not (tmp_path / "run").exists()
