"""The docs' commands for a pod, in dry runs with no network and against a stand-in for gcloud."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support.cloud import LAUNCHER, wait_until
from tests.support.processes import ONLY_LOOPBACK
from tests.support.runs import CHECKOUT, environment, run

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


def test_the_walkthrough_starts_stops_and_resumes_a_run(cloud):
    page = (CHECKOUT / "docs/walkthroughs/pod.md").read_text().replace("\\\n", "")
    page = page.replace("--tpu=bert", "--tpu=pod").replace("=configs/", f"={CHECKOUT}/configs/")
    lines = re.findall(r"^launch/tpu_pretrain\.sh (.*)", page.replace("$", ""), re.MULTILINE)
    watch, status, logs, stop = map(shlex.split, lines)
    for start in (1, 2):
        command = [LAUNCHER, *watch, "--poll-seconds=0.3"]
        with subprocess.Popen(command, env=environment(**cloud.variables)) as watcher:
            wait_until(lambda start=start: len(cloud.lines("jobs")) == 2 * start)
            assert cloud.launch(*status).stdout.count(" running ") == 2
            assert "of the log" in cloud.launch(*(x for x in logs if x != "--follow")).stdout
            assert cloud.launch(*stop).returncode == 0
            watcher.wait(60)
        assert not (cloud.root / "state").exists()  # The slice is gone.
