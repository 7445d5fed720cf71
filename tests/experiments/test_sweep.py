"""A sweep of the micro model, and its report."""

import csv
import html.parser
import json
import os
import re
import shutil
import statistics

import pytest

import bert_jax
from bert_jax.config import COUNT, checked
from bert_jax.errors import InputError
from bert_jax.experiments import sweep
from bert_jax.experiments.experiment import Column, Experiment, Variant
from bert_jax.experiments.plan import Plan
from bert_jax.experiments.stale_runs import alterations, stale_runs
from bert_jax.parts import Callback, TokenSource, key, register
from bert_jax.storage import files
from bert_jax.storage.lock import FolderLock
from bert_jax.training.workdir import Workdir
from tests.support.processes import alone, on_pod
from tests.support.runs import in_process, micro_config, snapshot
from tests.support.tasks import classify_file

NASTY = "=<b>$x$</b> | _y_"
CONFIG = f"""
from bert_jax.experiments.experiment import Column, Experiment, Variant
from tests.support import micro_config


def get_config():
    short = {{"curriculum.seq_lengths": (32,), "train.batch_size": 48}}
    short |= {{"train.steps": 8, "eval.every": 8}}
    nasty = Variant({NASTY!r}, finetune={{"train.warmup": 0.5}})
    return Experiment(
        "A <question>",
        [Column("Loss", None, "mlm_loss"), Column("Places", "classify", "accuracy")],
        [Variant("Plain", paper=(None, 77.7)), nasty],
        pretrain=micro_config.get_config(),
        finetune=short,
        grid={{"train.learning_rate": (1e-9, 1e-2)}},
        seeds=2,
    )
"""


@pytest.fixture(scope="module")
def flags(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    (folder / "mine.py").write_text(CONFIG)
    classify_file(folder / "train.csv")
    classify_file(folder / "dev.csv", seed=1)
    data = [f"--config.data.corpus={corpus}", f"--config.data.classify={folder}"]
    return ["sweep", f"--config={folder}/mine.py", *data]


@pytest.fixture(scope="module")
def swept(flags, tmp_path_factory):
    """Killed in its pre-training, preempted at the very end of that, and started again."""
    workdir = tmp_path_factory.mktemp("sweep")
    assert alone([*flags, f"--workdir={workdir}"], FAULT="SIGKILL step 10").returncode == -9
    ended = alone([*flags, f"--workdir={workdir}"], FAULT="SIGTERM save 20")
    assert ended.returncode == 75 and "Resuming from step 8" in ended.stderr, ended.stderr
    assert len(list((workdir / "runs").iterdir())) == 1
    ended = alone([*flags, f"--workdir={workdir}"])
    assert ended.returncode == 0, ended.stderr
    return workdir, json.loads(ended.stdout.splitlines()[-1])["runs"]


def test_shared_runs_happen_once_and_finished_ones_are_left_alone(swept, flags, capsys):
    workdir, runs = swept
    assert [run["verb"] for run in runs] == ["pretrain"] + ["finetune"] * 8
    assert {path.name for path in (workdir / "runs").iterdir()} == {run["name"] for run in runs}
    assert bert_jax.load(workdir / "runs" / runs[1]["name"]).config.init_from.endswith(
        runs[0]["name"]
    )
    before = snapshot(workdir / "runs")
    assert in_process(capsys, *flags, f"--workdir={workdir}") == (0, {"runs": runs})
    assert snapshot(workdir / "runs") == before


def test_a_failure_or_another_machine_costs_no_other_run(
    swept, flags, tmp_path, capsys, monkeypatch
):
    workdir, runs = shutil.copytree(swept[0], tmp_path / "copy"), swept[1]
    taken, broken, fine = (workdir / "runs" / run["name"] for run in runs[1:4])
    for folder in (taken, broken, fine):
        shutil.rmtree(folder)
    (broken / "checkpoints/1").mkdir(parents=True)
    monkeypatch.setattr(sweep.random, "uniform", lambda *_: 0)
    with FolderLock(files.as_path(taken)):
        code, message = in_process(capsys, *flags, f"--workdir={workdir}")
    assert code == 2 and "7 run(s) finished" in message and f"1 failed:\n  {broken.name}" in message
    assert Workdir(fine).is_finished() and not Workdir(taken).latest_step()
    in_process(capsys, "report", f"--workdir={workdir}")
    assert "2 unfinished" in (workdir / "report/report.md").read_text()


@pytest.mark.full
def test_two_hosts_sweep_together(swept, flags, tmp_path):
    workdir, runs = shutil.copytree(swept[0], tmp_path / "copy"), swept[1]
    shutil.rmtree(workdir / "runs" / runs[-1]["name"])
    ended = on_pod(2, [*flags, f"--workdir={workdir}"])
    assert ended.returncode == 0 and json.loads(ended.stdout.splitlines()[-1])["runs"] == runs, (
        ended.stderr
    )


def test_missing_data_stops_a_sweep_before_its_first_run(flags, tmp_path, capsys):
    code, message = in_process(capsys, *flags[:-1], f"--workdir={tmp_path}/new")
    assert code == 2 and "--config.data.classify" in message and not (tmp_path / "new").exists()


def test_the_report_has_the_best_setting_and_keeps_names_as_text(swept, capsys):
    workdir, runs = swept
    _, result = in_process(capsys, "report", f"--workdir={workdir}")
    scores = {}
    for run in (run for run in runs[1:] if run["variants"] == ["Plain"]):
        accuracy = Workdir(workdir / "runs" / run["name"]).outcome()["accuracy"]
        scores.setdefault(run["config"]["train.learning_rate"], []).append(accuracy)
    rate = max(scores, key=lambda rate: sum(scores[rate]))
    with (workdir / "report/report.csv").open() as file:
        _, plain, _, nasty = csv.DictReader(file)
    assert (plain["setting"], plain["papers_figure"]) == (f"train.learning_rate={rate}", "77.7")
    assert float(plain["mean"]) == pytest.approx(statistics.mean(scores[rate]))
    assert float(plain["deviation"]) == pytest.approx(statistics.stdev(scores[rate]))
    assert nasty["variant"] == f"'{NASTY}"

    markdown = (workdir / "report/report.md").read_text()
    # Both variants start from one model, so their fine-tuning seeds are the pairs.
    assert re.search(r"\| the same runs \| .*(fine-tuning|the same for every) seed", markdown)
    assert "(paper: 77.7)" in markdown and "| finetune.train.warmup |" in markdown
    assert r"=&lt;b>\$x\$&lt;/b> \| \_y\_" in markdown
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(files.as_path(result["output"]).read_text())
    assert NASTY in texts and "A <question>" in texts and "b" not in dict(tags)
    titles = [dict(attributes)["alt"] for tag, attributes in tags if tag == "img"]
    assert titles.count("Loss, held out") == 2  # against tokens and against FLOPs
    sources = [dict(attributes)["src"] for tag, attributes in tags if tag == "img"]
    assert len(sources) == 5 and all(source.startswith("data:") for source in sources)


def test_the_report_of_one_run(unbroken, tmp_path, capsys):
    flags = ["report", f"--workdir={unbroken}", f"--output={tmp_path}"]
    assert in_process(capsys, *flags)[0] == 0
    markdown = (tmp_path / "report.md").read_text()
    assert f"{Workdir(unbroken).outcome()['mlm_loss']:.2f}" in markdown
    assert "| train.steps | 20 |" in markdown
    assert "--overwrite" in in_process(capsys, *flags)[1]
    assert "neither a run nor a sweep" in in_process(capsys, "report", f"--workdir={tmp_path}")[1]


def test_runs_on_what_a_path_held_earlier_are_neither_reused_nor_averaged(
    swept, flags, tmp_path, capsys
):
    workdir, runs = shutil.copytree(swept[0], tmp_path / "copy"), swept[1]
    old, new = (workdir / "runs" / run["name"] / "run.json" for run in runs[1:3])
    record = json.loads(old.read_text())
    record["fingerprints"]["data.train"] = "earlier"
    old.write_text(json.dumps(record))
    os.utime(old, (0, new.stat().st_mtime - 60))
    in_process(capsys, "report", f"--workdir={workdir}")
    assert "data.train changed between runs" in (workdir / "report/report.md").read_text()
    assert runs[1]["name"] not in (workdir / "report/report.csv").read_text()
    code, message = in_process(capsys, *flags, f"--workdir={workdir}")
    assert code == 2 and "fingerprint of data.train" in message

    record["fingerprints"] = json.loads(new.read_text())["fingerprints"] | {"init_from": "earlier"}
    old.write_text(json.dumps(record))
    assert "was made again since" in in_process(capsys, *flags, f"--workdir={workdir}")[1]


def test_a_run_that_was_trained_on_by_hand_is_refused_and_left_out(swept, flags, tmp_path, capsys):
    workdir, runs = shutil.copytree(swept[0], tmp_path / "copy"), swept[1]
    run = Workdir(workdir / "runs" / runs[0]["name"])
    bert_jax.train(checked(run.stored_config(), {"train.steps": 21}), run.path, accept_changes=True)
    for more in ([], ["--check=all"]):
        code, message = in_process(capsys, *flags, f"--workdir={workdir}", *more)
        assert code == 2 and "train.steps: 20 -> 21" in message and "Move it out" in message
    in_process(capsys, "report", f"--workdir={workdir}")
    markdown = (workdir / "report/report.md").read_text()
    assert "train.steps: 20 -> 21" in markdown and "| Plain | none, 1 unfinished | none" in markdown


def define_stopper(step):
    @register("stopper")
    class Stopper(Callback):
        patience: int = key(1, COUNT, "")

        def after_step(self, run):
            if run.step == step:
                run.stop()


def planned(*changes):
    variants = [Variant(str(number), change) for number, change in enumerate(changes)]
    return Plan(Experiment("", [Column("Loss", None, "mlm_loss")], variants, micro_config())).runs


def recorded(path, config, fingerprints=(), accepted=()):
    """The records of a run that has begun."""
    path.mkdir()
    record = {"fingerprints": dict(fingerprints), "accepted_changes": accepted}
    (path / "run.json").write_text(json.dumps({"format_version": 1, **record}))
    (path / "config.json").write_text(json.dumps(config.to_dict()))
    (path / "metrics.jsonl").write_text('{"step": 1}\n')
    return Workdir(path)


def test_a_users_callbacks_name_a_run_and_trackers_do_not():
    define_stopper(4)
    stops = {"train.callbacks": ("stopper",)}
    more = (stops | {"train.stopper.patience": 2}, stops | {"train.log_every": 3})
    assert len(names := planned({}, stops, *more)) == 4
    tracked = planned({"train.callbacks": ("wandb",)}, {"train.callbacks": ("mlflow", "stopper")})
    assert list(tracked) == list(names)[:2]
    define_stopper(5)
    assert planned(stops).keys().isdisjoint(names)
    with pytest.raises(InputError, match=r"another eval\.batches"):
        planned({}, {"eval.batches": 1})


@pytest.mark.parametrize(
    ("changes", "accepted", "expected"),
    [
        ({"train.callbacks": ("wandb",), "train.keep_last": 1, "data.path": "moved"}, [], ""),
        ({"train.callbacks": ("stopper",)}, [], 'train.callbacks: [] -> ["stopper"]'),
        ({"seed": 1}, [], "seed: 0 -> 1"),
        ({"model.intermediate_size": 8}, [], "model.intermediate_size: 128 -> 8"),
        ({}, [(4, 0, 1), (8, 1, 0)], "seed: 0 -> 1; seed: 1 -> 0"),
        ({}, [(0, 1, 0), (4, 0, 1), (4, 1, 0)], ""),
    ],
)
def test_other_settings_count_if_any_step_had_them(tmp_path, changes, accepted, expected):
    define_stopper(4)
    [run] = planned({}).values()
    accepted = [{"step": step, "changes": {"seed": seeds}} for step, *seeds in accepted]
    workdir = recorded(tmp_path / "run", checked(run.config, changes), accepted=accepted)
    assert alterations(workdir, run.settings) == expected


def test_a_column_that_the_task_respelt_is_no_other_setting(swept):
    run = Workdir(swept[0] / "runs" / swept[1][1]["name"])
    assert not alterations(run, swept[1][1]["config"] | {"data.label_column": "Label"})


def test_only_runs_that_read_a_source_alike_are_compared(tmp_path):
    @register("periodic")
    class Periodic(TokenSource):
        period: int = key(2, COUNT, "")

    own = {"data.source": "periodic"}
    runs = {"old": own, "new": own | {"train.steps": 9}, "corpus": {}}
    runs |= {"period": own | {"data.periodic.period": 3}, "seed": own | {"seed": 1}}
    for time, (name, changes) in enumerate(runs.items()):
        recorded(tmp_path / name, micro_config(None, changes), {"data.path": name})
        os.utime(tmp_path / name / "run.json", (time, time))
    assert stale_runs(files.as_path(tmp_path), runs) == {"old": "data.path"}
