"""Making runs, in this process or in others, and reading what they left."""

import json
import os
import pathlib
import subprocess
import sys

import jax
import numpy as np

from bert_jax.checkpoints.sources import open_model
from bert_jax.cli import main
from bert_jax.config import checked
from bert_jax.config.files import load_config
from bert_jax.training.setup import set_up
from bert_jax.training.workdir.start import StartFlags

CHECKOUT = pathlib.Path(__file__).parents[2]
MICRO = str(CHECKOUT / "tests/support/micro_config.py")


def micro_config(corpus=None, changes=()):
    return checked(load_config(MICRO), {"data.path": corpus and str(corpus), **dict(changes)})


def pretrain_arguments(corpus, workdir, *more):
    return [
        "pretrain",
        f"--config={MICRO}",
        f"--config.data.path={corpus}",
        f"--workdir={workdir}",
        *more,
    ]


def environment(**more):
    return {**os.environ, "BERT_JAX_PYTHON": sys.executable, **more}


def run(command, **variables):
    command = [str(word) for word in command]
    return subprocess.run(
        command, env=environment(**variables), capture_output=True, text=True, timeout=600
    )


def in_process(capsys, *arguments):
    """Runs a verb here. Gives its exit code, and its result or its message."""
    code, _ = main.run([str(argument) for argument in arguments])
    out, err = capsys.readouterr()
    return code, json.loads(out.splitlines()[-1]) if code == 0 else err


def rows(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def column(workdir, name):
    return [row[name] for row in rows(workdir)]


def weights(source, step=None):
    return flat(open_model(source, step).params)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def snapshot(folder):
    return {
        path: path.is_file() and (path.stat().st_mtime_ns, path.read_bytes())
        for path in folder.rglob("*")
    }


def pretraining_of(config):
    """The stage, ready to give batches."""
    stage, sources, *_ = set_up(checked(config), None, StartFlags())
    stage.load_data(sources.start_fingerprint)
    return stage
