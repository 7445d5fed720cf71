"""Runs the examples in docs/ablations.md and docs/extending.md as they are written."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.runs import CHECKOUT, in_process, pretrain_arguments
from tests.support.tasks import conll_file

pytestmark = pytest.mark.full


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL
    )


def test_writing_an_ablation(corpus, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(*blocks("ablations.md", "python"))
    for name in ("eng.train", "eng.testa"):
        conll_file(tmp_path / name)
    data = [f"--config.data.corpus={corpus}", f"--config.data.conll={tmp_path}"]
    brief = [
        "seeds=1",
        "pretrain.train.steps=1",
        "pretrain.eval.batches=0",
        "finetune.train.steps=2",
    ]
    flags = [f"--config={tmp_path}/mine.py:mini", *data, *(f"--config.{flag}" for flag in brief)]
    _, result = in_process(capsys, "sweep", *flags, f"--workdir={tmp_path}/sweep")
    assert [len(run["needs"]) for run in result["runs"]] == [0, 1, 0, 0, 2]
    in_process(capsys, "report", f"--workdir={tmp_path}/sweep")
    assert re.search(r"\| ELMo's way \| \d", (tmp_path / "sweep/report/report.md").read_text())


def test_adding_a_variant_and_a_task(corpus, unbroken, tmp_path):
    shutil.copytree(CHECKOUT / "bert_jax", tmp_path / "bert_jax")
    shutil.copytree(CHECKOUT / "configs", tmp_path / "bert_jax/configs")
    for hunk in re.split(r"^--- ", "".join(blocks("extending.md", "diff")), flags=re.MULTILINE)[1:]:
        name, *lines = hunk.splitlines(keepends=True)
        path = tmp_path / "bert_jax" / name.strip().removeprefix("bert_jax/")
        old, new = (
            "".join(line[1:] for line in lines if line[0] in signs) for signs in (" ", " +")
        )
        text = path.read_text() if old else ""
        assert text.count(old) == 1, name
        path.write_text(text.replace(old, new))

    def bert_jax(*arguments):
        command = [sys.executable, "-m", "bert_jax", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    brief = ["--config.train.steps=1", "--config.eval.batches=0"]
    ended = bert_jax(*pretrain_arguments(corpus, "pre", "--config.model.pre_norm=True", *brief))
    assert ended.returncode == 0, ended.stderr
    first, plain = (
        json.loads((run / "metrics.jsonl").read_text().splitlines()[0])
        for run in (tmp_path / "pre", unbroken)
    )
    assert first["grad_norm"] != plain["grad_norm"]
    assert "model.pre_norm" in bert_jax("export", "--model=pre", "--output=out").stderr

    for name in ("train.txt", "dev.txt"):
        (tmp_path / name).write_text("__label__good the owl\n__label__bad the mouse\n")
    settings = [
        "init_from=pre",
        "data.path=.",
        "curriculum.seq_lengths=16",
        "train.steps=60",
        "eval.every=60",
        "train.learning_rate=3e-3",
    ]
    ended = bert_jax(
        "finetune",
        "--config=finetune:reviews",
        "--workdir=run",
        *(f"--config.{s}" for s in settings),
    )
    assert ended.returncode == 0 and json.loads(ended.stdout)["accuracy"] == 100, ended.stderr
