"""Every command for a pod in the docs passes its own check, in a dry run with no network."""

import re
import shlex
import sys

import pytest

from tests.support.processes import ONLY_LOOPBACK
from tests.support.runs import CHECKOUT, run

pytestmark = pytest.mark.long
FOR_A_POD = r"^(?:launch/(?:tpu|gke|slurm)_pretrain\.sh|bert-jax compile) .*"


def commands():
    pages = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
    text = "".join(page.read_text() for page in pages).replace("\\\n", "")
    return sorted({" ".join(x.split()) for x in re.findall(FOR_A_POD, text, re.MULTILINE)})


@pytest.mark.parametrize("command", commands())
def test_the_command_passes_its_check(command, corpus, cloud, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (CHECKOUT / "docs/walkthroughs/ablation.md").read_text()
    (tmp_path / "idea.py").write_text(re.search("```python\n(.*?)```", page, re.DOTALL)[1])
    command = command.replace("/shared/wiki", str(corpus)).replace("/shared", str(tmp_path))
    program, *flags = shlex.split(command.replace("$", ""), comments=True)
    flags = [flag.replace("=configs/", f"={CHECKOUT}/configs/") for flag in flags]
    words = [CHECKOUT / program, *flags, "--dry-run"]
    if program == "bert-jax":
        words = [sys.executable, "-m", "bert_jax", *flags, "--arithmetic"]
    ended = run([*ONLY_LOOPBACK, *words], **cloud.variables | {"BERT_JAX_PYTHON": sys.executable})
    assert ended.returncode == 0 and ended.stdout, ended.stderr
    assert "no estimate" not in ended.stderr
