"""Every example, copied elsewhere and run against the wheel, with the checkout out of reach."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import orbax.checkpoint as ocp
import pytest

from tests.support.runs import CHECKOUT, column, flat
from tests.support.tasks import write_table

pytestmark = [pytest.mark.full, pytest.mark.long]

PROGRAM = """
import importlib, os, pathlib, signal, sys, time

import bert_jax
from bert_jax.configs import finetune
from bert_jax.parts import Callback

name, moment, corpus, pretrained = sys.argv[1:]
assert all("/installed/" in module.__file__ for module in (bert_jax, finetune))


class Kill(Callback):
    every = 1

    def after_step(self, run):
        if run.step == 6 and run.workdir.name == "killed" and moment == "first":
            while not pathlib.Path("killed/checkpoints/4").exists():
                time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)


def on_stars(config, model):
    config.init_from, config.data.train, config.data.dev = model, "stars.csv", "stars.csv"
    config.train.steps, config.train.batch_size, config.curriculum.seq_lengths = 8, 8, (16,)
    return config


config = importlib.import_module(name).get_config()
if name == "new_task":
    on_stars(config, pretrained)
else:
    config.data.path, config.eval.standard_tokens, config.eval.batches = corpus, 0, 1
    config.model.num_layers, config.model.hidden_size, config.model.num_heads = 2, 32, 4
    config.train.steps, config.train.batch_size, config.train.warmup = 8, 8, 2
    config.curriculum.seq_lengths, config.curriculum.fractions = (32,), (1,)
    config.curriculum.batch_sizes = None
config.train.checkpoint_every, config.train.log_every = 4, 1
for workdir in ("straight", "killed"):
    bert_jax.train(config, workdir, callbacks=[Kill()])
bert_jax.train(on_stars(finetune.get_config("classify"), "killed"), "tuned")
assert bert_jax.load("tuned").predict("owl owl").label in {"1", "2", "3"}
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """pip builds the wheel from a copy, since it writes into the folder that it builds."""
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("at") / "installed"
    ignored = shutil.ignore_patterns(".*", "tests", "__pycache__", "*.egg-info")
    shutil.copytree(CHECKOUT, source, ignore=ignored, dirs_exist_ok=True)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", f"--target={target}", source]
    subprocess.run(pip, check=True)
    return target


@pytest.mark.parametrize("name", sorted(path.stem for path in CHECKOUT.glob("examples/*.py")))
def test_it_trains_resumes_after_a_kill_and_fine_tunes(name, installed, corpus, unbroken, tmp_path):
    shutil.copy(CHECKOUT / f"examples/{name}.py", tmp_path)
    stars = [(" ".join(["owl"] * n), n) for n in (1, 2, 3)] * 8
    write_table(tmp_path / "stars.csv", ("text", "label"), stars)
    for moment, code in (("first", -signal.SIGKILL), ("second", 0)):
        ended = subprocess.run(
            [sys.executable, "-c", PROGRAM, name, moment, corpus, unbroken],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(installed)},
            capture_output=True,
            text=True,
        )
        assert ended.returncode == code, ended.stderr
        assert (tmp_path / "killed/checkpoints/8").exists() == (moment == "second")
    killed, straight = tmp_path / "killed", tmp_path / "straight"
    assert column(killed, "loss") == column(straight, "loss")
    np.testing.assert_array_equal(*(flat(load(run)) for run in (killed, straight)))


def load(workdir):
    """The stored weights, read without the example's code."""
    return ocp.StandardCheckpointer().restore(workdir / "checkpoints/8/params")
