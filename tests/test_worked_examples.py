"""Runs the example in docs/ablations.md as it is written."""

import re

import pytest

from bert_jax.config.schema import all_keys
from tests.support.runs import CHECKOUT, in_process
from tests.support.tasks import conll_file

pytestmark = pytest.mark.full


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL
    )


@pytest.mark.skipif("readout.twin" not in all_keys(), reason="The twin has been deleted.")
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
