"""Runs the examples in docs/ablations.md and docs/walkthroughs/ as they are written."""

import re
import shutil

import pytest

import bert_jax
from bert_jax.config.schema import all_keys
from tests.support.runs import CHECKOUT, in_process
from tests.support.tasks import conll_file

pytestmark = pytest.mark.full


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL
    )


@pytest.mark.skipif("readout.twin" not in all_keys(), reason="The twin has been deleted.")
@pytest.mark.long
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


@pytest.mark.long
def test_the_walkthrough_of_an_ablation(corpus, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "idea.py").write_text(*blocks("walkthroughs/ablation.md", "python"))
    (tmp_path / "UD_English-EWT").mkdir()
    sentence = "1\tthe\t_\tDET\t_\t_\t2\tdet\t_\t_\n2\towl\t_\tNOUN\t_\t_\t0\troot\t_\t_\n\n"
    for split in ("train", "dev"):
        (tmp_path / f"UD_English-EWT/en_ewt-ud-{split}.conllu").write_text(sentence * 8)
    script = "".join(blocks("walkthroughs/ablation.md", "sh")).replace("\\\n", "")
    script = script.replace("corpus=runs/wiki", f"corpus={corpus}")
    verbs = {x.split()[0]: x.split() for x in re.findall("^bert-jax (.*)", script, re.MULTILINE)}
    brief = ("train.steps=2", "train.warmup=1", "model.num_layers=2", "eval.standard_tokens=256")
    flags = ["--config.pretrain_seeds=1", *(f"--config.pretrain.{flag}" for flag in brief)]
    for command in (
        [*verbs["sweep"], *flags],
        verbs["report"],
        [*verbs["ladder"], "--check=local"],
    ):
        code, result = in_process(capsys, *command)
        assert code == 0, result
    assert re.search(
        r"\| Value residual \| \d", (tmp_path / "runs/idea/report/report.md").read_text()
    )


@pytest.mark.long
def test_the_walkthrough_of_a_notebook(unbroken, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(unbroken, "runs/demo/run")
    exec("".join(blocks("walkthroughs/notebook.md", "python")), names := {})
    saved, sentence = bert_jax.load("runs/without_a_head"), names["sentence"]
    assert saved.score(sentence) == names["edited"].score(sentence) != names["bert"].score(sentence)
