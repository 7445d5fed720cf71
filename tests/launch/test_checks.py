"""Nothing is rented for a typo."""

import sys
from unittest import mock

import pytest

from tests.support.cloud import A_RUN, LAUNCHER, WATCH
from tests.support.runs import CHECKOUT, in_process, pretrain_arguments, run, snapshot

GKE = [CHECKOUT / "launch/gke_pretrain.sh", "--chip=v5e", "--topology=4x4", "--image=r/i"]


@pytest.mark.parametrize(
    ("launcher", "flag", "message"),
    [
        ([LAUNCHER, *WATCH, "--recreate=v4-8"], "--config=pretrain:bsae", "no variant 'bsae'"),
        (GKE, "--config.train.stepz=5", "train.stepz"),
        ([CHECKOUT / "launch/slurm_pretrain.sh"], "--config.seed=1", "Set --config.data.path"),
    ],
)
def test_every_launcher_checks_first(cloud, launcher, flag, message):
    arguments = ["--dry-run", "--config=pretrain:base", "--workdir=gs://bucket/run", flag]
    ended = run([*launcher, *arguments], **cloud.variables | {"BERT_JAX_PYTHON": sys.executable})
    assert (ended.returncode, ended.stdout) == (2, "") and message in ended.stderr


@pytest.mark.parametrize("launcher", [GKE, [LAUNCHER, *WATCH, "--recreate=v4-8"]])
def test_a_corpus_that_only_this_machine_has_is_refused(cloud, corpus, launcher):
    _, *flags = pretrain_arguments(corpus, "gs://bucket/run", "--dry-run")
    own = {"BERT_JAX_PYTHON": sys.executable, "HOME": str(corpus.parent)}
    ended = run([*launcher, *flags], **cloud.variables | own)
    assert ended.returncode == 2 and f'cannot see ["{corpus}"]' in ended.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config.data.path={tmp}/absent"], "not a prepared corpus"),
        (["--workdir={corpus}/corpus.json/run"], "not a folder that you can write to"),
        (["--config.init_from={tmp}"], "{tmp}"),
        (["--workdir={unbroken}", "--config.seed=1"], "seed: 0 -> 1"),
    ],
)
def test_a_check_finds_what_would_end_the_run(corpus, unbroken, tmp_path, capsys, flags, message):
    places = {"tmp": tmp_path, "corpus": corpus, "unbroken": unbroken}
    arguments = [
        *pretrain_arguments(corpus, tmp_path / "run"),
        *(f.format(**places) for f in flags),
    ]
    code, said = in_process(capsys, *arguments, "--check=local")
    assert code == 2 and message.format(**places) in said


@pytest.mark.parametrize("launcher", [GKE, [LAUNCHER], [CHECKOUT / "launch/slurm_pretrain.sh"]])
def test_every_launcher_passes_on_branching_and_rewinding(cloud, launcher):
    flags = ["--branch_from", "gs://bucket/parent/checkpoints/8", "--rewind_to=12"]
    ended = run([*launcher, "--dry-run", *A_RUN, *flags], **cloud.variables)
    assert f"{flags[0]}={flags[1]}" in ended.stdout and flags[2] in ended.stdout, ended.stderr


def test_a_check_writes_nothing_and_says_what_it_did_not_read(corpus, unbroken, tmp_path, capsys):
    before = snapshot(unbroken)
    for workdir in (unbroken, tmp_path / "new"):
        result = in_process(capsys, *pretrain_arguments(corpus, workdir), "--check=all")
        assert result == (0, {"unread": [], "local": [str(corpus)]})
    assert snapshot(unbroken) == before and not snapshot(tmp_path)
    _, result = in_process(capsys, *pretrain_arguments("absent", "run"), "--check=buckets")
    assert result["unread"] == ["data.path", "--workdir"]


def test_fine_tuning_and_sweeps_are_checked_too(corpus, tmp_path, capsys):
    common = [f"--workdir={tmp_path}/run", "--check=none"]
    finetune = ["finetune", "--config=finetune:mrpc", "--config.data.path=glue", *common]
    assert "Set --config.init_from" in in_process(capsys, *finetune)[1]
    sweep = ["sweep", "--config=ablations/modern", *common]
    assert "needs --config.data.corpus" in in_process(capsys, *sweep)[1]
    assert in_process(capsys, *sweep, f"--config.data.corpus={corpus}", "--check=all")[0] == 0
    assert not snapshot(tmp_path)


def test_without_credentials_the_buckets_go_unchecked(capsys, caplog, monkeypatch):
    from gcsfs.retry import HttpError

    closed = mock.Mock(**{"ls.side_effect": HttpError({"code": 401, "message": "Anonymous"})})
    monkeypatch.setattr("fsspec.filesystem", lambda _: closed)
    arguments = pretrain_arguments("gs://bucket/corpus", "gs://bucket/run", "--check=all")
    assert in_process(capsys, *arguments)[1]["unread"] == ["data.path", "--workdir"]
    assert "application-default login" in caplog.text
