"""A user's callbacks, on one host and on two, and the trackers."""

import json
import struct
import sys

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.parts import Callback, MaskedLM, register
from tests.support.processes import ONLY_LOOPBACK, on_pod
from tests.support.runs import column, flat, micro_config, pretrain_arguments, rows, run, weights

ON_ONE_HOST = """
import jax
from bert_jax.parts import Callback, register


@register("lopsided")
class Lopsided(Callback):
    every = 2

    def after_step(self, run):
        if jax.process_index() == 0:
            run.log({"bias": run.model().params["mlm"]["bias"].sum()})
        elif run.step == 6:
            run.stop()
"""
TWO_STARTS = """
import sys, shutil
from bert_jax.cli import main
assert main.run(sys.argv[1:])[0] == 0
shutil.rmtree(sys.argv[4].partition("=")[2] + "/checkpoints/8")
assert main.run(sys.argv[1:])[0] == 0
"""


@register("counts_steps")
class CountsSteps(MaskedLM):
    def __call__(self, bert, batch, dropout_keys):
        sums = super().__call__(bert, batch, dropout_keys)
        sums["mlm"]["clock"] = self.step * batch["mlm_weights"].sum()
        return sums


def test_a_callback_sees_the_model_and_adds_to_the_metrics(corpus, unbroken, tmp_path):
    seen = {}

    def watch(run):
        seen[run.step] = flat(run.model().params)
        run.log({"twice_the_loss": 2 * run.metrics["loss"]})

    bert_jax.train(micro_config(corpus, {"train.log_every": 8}), tmp_path, callbacks=[watch])
    assert list(seen) == [8, 16, 20]
    np.testing.assert_array_equal(seen[16], weights(unbroken, 16))
    assert rows(tmp_path)[0]["twice_the_loss"] == 2 * column(unbroken, "loss")[7]


def test_a_stop_ends_the_run_for_as_long_as_it_has_that_callback(corpus, unbroken, tmp_path):
    def stop_early(run):
        if run.step >= 6:
            run.stop()

    for _ in range(2):
        assert bert_jax.train(micro_config(corpus), tmp_path, callbacks=[stop_early]).step == 6
    assert rows(tmp_path)[-1]["heldout_mlm_loss"] > 0
    assert 6 in bert_jax.train(micro_config(corpus), tmp_path).steps
    np.testing.assert_array_equal(weights(tmp_path), weights(unbroken))


@pytest.mark.parametrize("method", ["on_metrics", "on_log"])
def test_a_stop_from_another_method_ends_the_run_too(corpus, tmp_path, method):
    stopper = type("Stopper", (Callback,), {method: lambda self, run, *_: run.stop()})
    config = micro_config(corpus, {"train.log_every": 3})
    steps = [bert_jax.train(config, tmp_path, callbacks=[stopper()]).step for _ in range(2)]
    assert steps == [3 if method == "on_metrics" else 6] * 2
    assert rows(tmp_path)[-1]["heldout_mlm_loss"] > 0


def test_a_callback_that_fails_costs_no_step_and_gets_its_own_state_back(corpus, tmp_path):
    class Counter(Callback):
        every, fails = 3, True

        def on_start(self, run):
            self.calls = run.resumed.get("Counter", {}).get("calls", 0)

        def after_step(self, run):
            if run.step == 9 and self.fails:
                raise RuntimeError
            self.calls += 1
            run.log({"calls": self.calls})

        def on_save(self, run):
            return {"calls": np.int32(self.calls)}

    with pytest.raises(RuntimeError):
        bert_jax.train(micro_config(corpus), tmp_path, callbacks=[Counter()])
    assert bert_jax.load(tmp_path).step == 9
    Counter.fails = False
    bert_jax.train(micro_config(corpus), tmp_path, callbacks=[Counter()])
    assert [row["calls"] for row in rows(tmp_path) if "calls" in row] == [1, 2, 3, 4, 5, 6, 7]
    assert column(tmp_path, "step") == list(range(1, 21))


@pytest.mark.parametrize(
    ("changes", "callbacks", "message"),
    [
        ({"train.callbacks": ("nobody",)}, [], "There is no train.callbacks 'nobody'"),
        ({}, [Callback], "no instance of Callback"),
        ({}, [lambda run: run.log({"loss": 0})], "already have 'loss'"),
        ({}, [lambda run: run.log({"learning_rate": 0})], "already have 'learning_rate'"),
    ],
)
def test_mistakes_are_named(corpus, tmp_path, changes, callbacks, message):
    with pytest.raises(InputError, match=message):
        bert_jax.train(micro_config(corpus, changes), tmp_path, callbacks=callbacks)


def test_an_objective_sees_the_step_and_its_metrics_are_in_every_row(corpus, tmp_path):
    changes = {"objective.name": "counts_steps", "curriculum.fractions": (1, 0), "train.steps": 4}
    bert_jax.train(micro_config(corpus, changes), tmp_path)
    assert column(tmp_path, "mlm_clock") == [0, 1, 2, 3]
    assert rows(tmp_path)[-1]["heldout_mlm_clock"] == 4


@pytest.mark.full
def test_one_host_alone_may_ask_for_the_model_or_stop_the_run(corpus, tmp_path):
    (tmp_path / "lopsided.py").write_text(ON_ONE_HOST)
    flags = [f"--import={tmp_path}/lopsided.py", "--config.train.callbacks=lopsided"]
    flags += ["--config.mesh.fsdp=2", "--config.curriculum.fractions=1,0"]
    ended = on_pod(2, pretrain_arguments(corpus, tmp_path / "run", *flags))
    assert ended.returncode == 0 and json.loads(ended.stdout.splitlines()[-1])["step"] == 6, (
        ended.stderr
    )
    bias = bert_jax.load(tmp_path / "run").params["mlm"]["bias"].sum()
    assert rows(tmp_path / "run")[-1]["bias"] == pytest.approx(float(bias), abs=1e-6)


@pytest.fixture(scope="module")
def tracked(corpus, tmp_path_factory):
    """A run that is started twice, with both trackers offline and no network but loopback."""
    home = tmp_path_factory.mktemp("tracked")
    flags = ["--config.train.callbacks=wandb,mlflow", "--config.train.steps=8"]
    arguments = pretrain_arguments(
        corpus, home / "run", *flags, "--config.curriculum.fractions=1,0"
    )
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(home)}
    offline |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_TRACKING_URI": f"sqlite:///{home}/db"}
    ended = run([*ONLY_LOOPBACK, sys.executable, "-c", TWO_STARTS, *arguments], **offline)
    assert ended.returncode == 0, ended.stderr
    return home


@pytest.mark.full
def test_mlflow_has_one_run_for_both_starts(tracked):
    import sqlite3

    with sqlite3.connect(tracked / "db") as store:
        assert store.execute("select status from runs").fetchall() == [("FINISHED",)]
        losses = dict(store.execute("select step, value from metrics where key = 'loss'"))
    assert losses == dict(enumerate(column(tracked / "run", "loss"), 1))


@pytest.mark.full
def test_wandb_gets_the_same_id_from_both_starts(tracked):
    files = sorted(tracked.glob("run/wandb/offline-run-*/run-*.wandb"))
    run_id = json.loads((tracked / "run/run.json").read_text())["id"]
    assert [file.name for file in files] == [f"run-{run_id}.wandb"] * 2
    losses = [
        [repr(x).encode() in records_of(file) for x in column(tracked / "run", "loss")]
        for file in files
    ]
    assert losses == [[True] * 8, [False] * 4 + [True] * 4]


def records_of(file):
    """The bytes of an offline run, without the headers of its blocks of 32 KiB."""
    content, at, records = file.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (left := -at % 32_768) and left < 7:
            at += left
            continue
        [size] = struct.unpack_from("<H", content, at + 4)
        records, at = records + content[at + 7 : at + 7 + size], at + 7 + size
    return records
