"""A run is known by the contents of what it was made from, whatever their names and paths."""

import json
import shutil

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.config import checked
from tests.support.runs import (
    column,
    in_process,
    micro_config,
    pretrain_arguments,
    snapshot,
    weights,
)
from tests.support.tasks import classify_file, flags_for, task_config

SHORT = {"curriculum.fractions": (1, 0), "train.steps": 4, "train.checkpoint_every": 2}
TUNE = {"train.steps": 4, "eval.every": 2, "train.checkpoint_every": 2, "train.keep_last": 2}
PART = """
from bert_jax.experiments.experiment import Column, Experiment, Variant
from bert_jax.parts import Attention, register
from tests.support.runs import micro_config


@register("scaled")
class Scaled(Attention):
    def attend(self, x, context):
        heads, probabilities = super().attend(x, context)
        return scale(heads), probabilities


def scale(heads):
    return FACTOR * heads


FACTOR = 1.0


def get_config(kind="run"):
    changes = {"curriculum.fractions": (1, 0), "train.steps": 4, "train.checkpoint_every": 2}
    changes |= {"model.attention": "scaled", "train.learning_rate": 0.03}
    config = micro_config(None, changes)
    table = Experiment("T", [Column("Loss", None, "mlm_loss")], [Variant("A")], pretrain=config)
    return config if kind == "run" else table
"""
EDITED = PART.replace("FACTOR = 1.0", "FACTOR = -30.0")
COMMENTED = PART.replace("def scale(heads):\n", 'def scale(heads):\n    """Why."""  # and how\n')
COMMENTED = f"def unrelated():\n    return 1\n\n{COMMENTED}"


@pytest.fixture
def table(tmp_path):
    return classify_file(tmp_path / "train.csv")


@pytest.mark.parametrize("how", ["saved", "copied"])
def test_a_saved_model_cannot_be_a_workdir(bert, unbroken, corpus, tmp_path, how):
    model = tmp_path / "m"
    bert.save(model) if how == "saved" else shutil.copytree(unbroken / "checkpoints/20", model)
    before = snapshot(model)
    with pytest.raises(InputError, match="Choose a new folder"):
        bert_jax.train(micro_config(corpus, SHORT | {"init_from": str(model)}), model)
    assert snapshot(model) == before


def test_a_model_cannot_be_saved_as_a_step_of_a_run(bert, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    with pytest.raises(InputError, match="would pass for a step"):
        bert.save(run / "checkpoints/99")


def test_a_workdir_may_be_named_checkpoints(unbroken, tmp_path):
    assert bert_jax.load(shutil.copytree(unbroken, tmp_path / "checkpoints")).step == 20


@pytest.mark.parametrize("more", [[], ["--accept_changes"], ["--check=all"]])
def test_another_model_at_the_same_path_is_refused(unbroken, table, tmp_path, capsys, more):
    source = shutil.copytree(unbroken / "checkpoints/20", tmp_path / "source")
    config = task_config("classify", source, table, TUNE)
    command = ["finetune", *flags_for(config), f"--workdir={tmp_path}/run"]
    assert in_process(capsys, *command)[0] == 0
    shutil.rmtree(source)
    shutil.copytree(unbroken / "checkpoints/4", source)
    code, message = in_process(capsys, *command, *more)
    assert code == 2 and "fingerprint of init_from" in message


def test_a_sweep_notices_another_model_at_the_same_path(unbroken, table, tmp_path, capsys):
    source = shutil.copytree(unbroken / "checkpoints/20", tmp_path / "source")
    classify_file(tmp_path / "dev.csv")
    (tmp_path / "table.py").write_text(
        "from bert_jax.experiments.experiment import Column, Experiment, Variant\n"
        "def get_config():\n"
        "    columns = [Column('A', 'classify', 'accuracy')]\n"
        "    short = {'train.steps': 2, 'curriculum.seq_lengths': (32,)}\n"
        f"    return Experiment('T', columns, [Variant('A')], None, '{source}', short)\n"
    )
    command = ["sweep", f"--config={tmp_path}/table.py", f"--config.data.classify={tmp_path}"]
    command.append(f"--workdir={tmp_path}/sweep")
    assert in_process(capsys, *command)[0] == 0
    shutil.rmtree(source)
    assert in_process(capsys, *command)[0] == 0  # A finished run needs its source no more.
    shutil.copytree(unbroken / "checkpoints/4", source)
    for more in ([], ["--check=all"]):
        code, message = in_process(capsys, *command, *more)
        assert code == 2 and "fingerprint of init_from" in message


def test_a_run_resumes_although_its_source_has_trained_on(unbroken, corpus, tmp_path):
    parent = shutil.copytree(unbroken, tmp_path / "parent")
    (parent / "checkpoints/20").rename(tmp_path / "20")
    config = micro_config(corpus, SHORT | {"init_from": str(parent)})
    bert_jax.train(config, run := tmp_path / "run")
    expected = weights(run)
    (tmp_path / "20").rename(parent / "checkpoints/20")
    with pytest.raises(InputError, match="fingerprint of init_from"):
        bert_jax.train(config, run)  # It is finished, so it would pass for a child of step 20.
    shutil.rmtree(run / "checkpoints/4")
    bert_jax.train(config, run)
    np.testing.assert_array_equal(weights(run), expected)


def test_edited_code_is_a_change_and_a_comment_is_none(corpus, tmp_path, capsys, caplog):
    file, run = tmp_path / "scaled.py", tmp_path / "run"
    command = ["pretrain", f"--config={file}", f"--config.data.path={corpus}", f"--workdir={run}"]
    load = ["fill-mask", f"--import={file}", f"--model={run}", "[MASK]"]
    for text in (PART, COMMENTED):
        file.write_text(text)
        assert in_process(capsys, *command)[0] == in_process(capsys, *load)[0] == 0
        shutil.rmtree(run / "checkpoints/4")
    assert "other code" not in caplog.text
    file.write_text(EDITED)
    assert in_process(capsys, *load)[0] == 0 and "other code" in caplog.text
    code, message = in_process(capsys, *command)
    assert code == 2 and "the code of model.scaled" in message
    assert in_process(capsys, *command, "--accept_changes")[0] == 0


def test_a_sweep_makes_new_runs_for_edited_code(corpus, tmp_path, capsys):
    file, workdir = tmp_path / "scaled.py", f"--workdir={tmp_path}/sweep"
    names, tables = [], []
    for text in (PART, COMMENTED, EDITED):
        file.write_text(text)
        command = ["sweep", f"--config={file}:table", f"--config.data.corpus={corpus}", workdir]
        names.append(in_process(capsys, *command)[1]["runs"][0]["name"])
        in_process(capsys, "report", workdir)
        line = (tmp_path / "sweep/report/report.csv").read_text().splitlines()[1]
        tables.append(line.split(",")[3])
    assert names[0] == names[1] != names[2] and tables[0] == tables[1] != tables[2]


def test_a_finished_run_takes_no_changes_unless_it_trains_on(unbroken, table, tmp_path):
    config, run = task_config("classify", unbroken, table, TUNE), tmp_path / "run"
    bert_jax.train(config, run)
    before = {name: (run / name).read_bytes() for name in ("config.json", "run.json")}
    other = classify_file(tmp_path / "other.csv", seed=5)
    changed = checked(config, {"train.learning_rate": 1e-4, "data.train": str(other)})
    for accepted in (False, True):
        with pytest.raises(InputError, match="Nothing is left to train"):
            bert_jax.train(changed, run, accept_changes=accepted)
    bert_jax.train(checked(config, {"train.log_every": 7}), run)
    assert {name: (run / name).read_bytes() for name in before} == before


def test_check_refuses_what_a_fine_tuning_run_would(unbroken, table, tmp_path, capsys):
    config = task_config("classify", unbroken, table, TUNE)
    bert_jax.train(config, tmp_path / "run")
    classify_file(table, seed=9)
    command = ["finetune", *flags_for(config), f"--workdir={tmp_path}/run", "--check=all"]
    code, message = in_process(capsys, *command)
    assert code == 2 and "fingerprint of data.train" in message


def test_a_child_does_not_get_its_parents_batches(unbroken, corpus, tmp_path):
    """The child starts with the parent's first weights, so the same batch gives the same loss."""
    first = {"train.steps": 1, "curriculum.fractions": (1, 0), "train.warmup": 1}
    bert_jax.train(micro_config(corpus, first), parent := tmp_path / "parent")
    source = {"init_from": str(parent / "checkpoints/1")}
    bert_jax.train(micro_config(corpus, first | source), child := tmp_path / "child")
    np.testing.assert_array_equal(weights(child), weights(parent))  # A first step's rate is 0.
    [parents], [childs] = (
        [row["loss"] for row in map(json.loads, (run / "metrics.jsonl").open()) if row["step"]]
        for run in (parent, child)
    )
    assert parents == column(unbroken, "loss")[0] != childs


def test_a_model_that_blew_up_is_named_wherever_it_is_used(corpus, table, tmp_path, capsys, caplog):
    run = tmp_path / "run"
    flags = ["--config.train.learning_rate=200", "--config.curriculum.fractions=1,0"]
    assert in_process(capsys, *pretrain_arguments(corpus, run, *flags))[0] == 3
    caplog.clear()
    bert_jax.load(run).save(tmp_path / "saved")
    bert_jax.load(tmp_path / "saved")
    assert caplog.text.count("worse than an untrained") == 2
    with pytest.raises(InputError, match="worse than an untrained"):
        bert_jax.train(task_config("classify", run, table, TUNE), tmp_path / "tuned")


@pytest.mark.parametrize(
    ("labels", "seed", "keep_head", "is_kept"),
    [("01", 1, None, False), ("01", 0, None, True), ("01", 1, True, True), ("ab", 1, None, True)],
    ids=["another 0/1 task", "the same data", "asked for", "named labels"],
)
def test_a_head_is_inherited_only_if_it_means_the_same(
    unbroken, tmp_path, labels, seed, keep_head, is_kept
):
    def trained(source, name, seed, changes):
        file = classify_file(tmp_path / f"{name}.csv", seed=seed)
        text = file.read_text().replace("RIVER", labels[0])
        file.write_text(text.replace("FOREST", labels[1]).replace("VILLAGE", labels[1]))
        config = task_config("classify", source, file, {"train.steps": 1} | changes)
        return bert_jax.train(config, tmp_path / name).params["classifier"]["kernel"]

    first = trained(unbroken, "first", 0, {"seed": 1})
    changes = {"train.warmup": 1} | ({"train.keep_head": True} if keep_head else {})
    assert np.array_equal(trained(tmp_path / "first", "second", seed, changes), first) == is_kept
