"""What a run has kept is never lost: not by resuming, by going back, or by a failure to score."""

import shutil

import numpy as np
import pytest

import bert_jax
from bert_jax import Diverged, InputError
from bert_jax.config import checked
from bert_jax.parts import Classification
from tests.support.runs import column, micro_config, rows, snapshot, weights
from tests.support.tasks import classify_file, task_config

ONE_LENGTH = {"curriculum.fractions": (1, 0), "train.checkpoint_every": 2, "train.keep_last": 1}


def test_a_step_that_ended_a_run_stays(corpus, tmp_path):
    for steps in (5, 9, 14):
        config = micro_config(corpus, ONE_LENGTH | {"train.steps": steps})
        bert = bert_jax.train(config, tmp_path, accept_changes=True)
    assert bert.steps == [5, 9, 14]


def test_the_best_step_of_a_finished_run_stays(unbroken, tmp_path, monkeypatch):
    accuracies = iter([90, 10, 95, 99])
    monkeypatch.setattr(Classification, "scores", lambda *_: {"accuracy": next(accuracies)})
    config = task_config("classify", unbroken, classify_file(tmp_path / "a.csv"), {"eval.every": 2})
    assert bert_jax.train(checked(config, {"train.steps": 4}), tmp_path / "run").step == 2
    longer = checked(config, {"train.steps": 8})
    assert bert_jax.train(longer, tmp_path / "run", accept_changes=True).steps == [2, 4, 8]


@pytest.mark.parametrize(
    ("flag", "kept"),
    [({"train.keep_every": 4}, [4, 8, 14]), ({"train.keep_last": 50}, [2, 4, 6, 8, 14])],
)
def test_forgetting_a_flag_deletes_nothing(corpus, tmp_path, flag, kept):
    config = micro_config(corpus, ONE_LENGTH | {"train.steps": 14})
    bert_jax.train(checked(config, flag), tmp_path)
    for step in (10, 12, 14):  # as if it had been stopped at step 8
        shutil.rmtree(tmp_path / f"checkpoints/{step}", ignore_errors=True)
    assert bert_jax.train(config, tmp_path).steps == kept


@pytest.mark.parametrize("flag", [{"train.keep_every": 2}, {"train.keep_last": 50}])
def test_a_flag_keeps_the_steps_from_before_it_too(unbroken, corpus, tmp_path, flag):
    run = shutil.copytree(unbroken, tmp_path / "run")
    for step in (12, 16, 20):  # as if it had been stopped at step 8
        shutil.rmtree(run / f"checkpoints/{step}")
    for keys, step in ((flag, 9), ({}, 19)):
        interrupt = lambda run, step=step: run.step == step and 1 / 0  # noqa: E731
        with pytest.raises(ZeroDivisionError):
            config = micro_config(corpus, keys | {"train.checkpoint_every": 1})
            bert_jax.train(config, run, callbacks=[interrupt])
    assert bert_jax.train(micro_config(corpus), run).steps[:2] == [4, 8]


@pytest.mark.parametrize("failing_step", [2, 4])
def test_a_failure_in_scoring_costs_no_step(unbroken, tmp_path, monkeypatch, failing_step):
    changes = {"train.steps": 4, "eval.every": 2, "train.log_every": 1}
    config = task_config("classify", unbroken, classify_file(tmp_path / "a.csv"), changes)
    whole, run = tmp_path / "whole", tmp_path / "run"
    expected, scores, steps = bert_jax.train(config, whole), Classification.scores, iter([2, 4])

    def failing(*arguments):
        if next(steps) == failing_step:
            raise MemoryError
        return scores(*arguments)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Classification, "scores", failing)
        bert_jax.train(config, run)
    assert failing_step in bert_jax.load(run).steps
    assert bert_jax.train(config, run).step == expected.step  # It scores that step first.
    assert column(run, "loss") == column(whole, "loss")
    assert [row.get("dev_loss") for row in rows(run)] == [
        row.get("dev_loss") for row in rows(whole)
    ]


def test_a_rewind_that_is_left_in_the_command_does_not_undo_an_extension(
    unbroken, corpus, tmp_path
):
    run = shutil.copytree(unbroken, tmp_path / "run")
    bert_jax.train(micro_config(corpus), run, rewind_to=16)
    longer = micro_config(corpus, {"train.steps": 24})
    assert 20 in bert_jax.train(longer, run, rewind_to=16, accept_changes=True).steps
    np.testing.assert_array_equal(weights(run, 20), weights(unbroken))
    assert not (run / "rewound/2").exists()


def test_a_rewind_is_repeated_when_the_damage_is(unbroken, corpus, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    for _ in range(2):
        for path in run.glob("checkpoints/20/params/ocdbt*/d/*"):
            path.write_bytes(path.read_bytes()[::-1])
        bert_jax.train(micro_config(corpus), run, rewind_to=16)
        np.testing.assert_array_equal(weights(run), weights(unbroken))
    assert column(run, "loss") == column(unbroken, "loss")


def test_going_back_to_a_finished_step_gives_an_extension_up(unbroken, corpus, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    reckless = micro_config(corpus, {"train.steps": 32, "train.learning_rate": 500})
    with pytest.raises(Diverged):
        bert_jax.train(reckless, run, accept_changes=True)
    assert bert_jax.train(micro_config(corpus), run, rewind_to=20, accept_changes=True).step == 20
    assert column(run, "loss") == column(unbroken, "loss")


def test_a_rewind_to_the_latest_step_is_not_repeated(unbroken, corpus, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/20")
    gentler = micro_config(corpus, {"train.learning_rate": 1e-3})
    bert_jax.train(gentler, run, rewind_to=16, accept_changes=True)
    before = snapshot(run / "checkpoints")
    bert_jax.train(gentler, run, rewind_to=16, accept_changes=True)
    assert snapshot(run / "checkpoints") == before


def test_a_rewind_gets_past_a_damaged_description(unbroken, corpus, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    (run / "checkpoints/20/run/metadata").write_text("")
    bert_jax.train(micro_config(corpus), run, rewind_to=16)
    np.testing.assert_array_equal(weights(run), weights(unbroken))


def test_a_best_step_is_not_lost_in_a_branch_nor_passed_off_as_new(unbroken, tmp_path, monkeypatch):
    accuracies = iter([90, 10, 20])
    monkeypatch.setattr(Classification, "scores", lambda *_: {"accuracy": next(accuracies)})
    changes = {"eval.every": 2, "train.steps": 4}
    config = task_config("classify", unbroken, file := classify_file(tmp_path / "a.csv"), changes)
    bert_jax.train(config, parent := tmp_path / "parent")
    longer = checked(config, {"train.steps": 6})
    assert bert_jax.train(longer, tmp_path / "b", branch_from=parent / "checkpoints/4").step == 2
    (fewer := tmp_path / "b.csv").write_text("".join(file.read_text().splitlines(True)[:-1]))
    with pytest.raises(InputError, match="best step with other data"):
        bert_jax.train(checked(longer, {"data.train": fewer}), parent, accept_changes=True)
