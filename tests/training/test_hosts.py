"""Real processes on loopback."""

import json
import shutil
import socket

import numpy as np
import pytest

import bert_jax
from bert_jax.training.run import run_training
from tests.support.processes import on_hosts, on_pod
from tests.support.runs import (
    CHECKOUT,
    column,
    micro_config,
    pretrain_arguments,
    rows,
    run,
    weights,
)


@pytest.fixture(scope="module")
def pod_run(corpus, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("pod")
    ended = run([CHECKOUT / "launch/local_pod.sh", 2, *pretrain_arguments(corpus, workdir)])
    assert ended.returncode == 0 and json.loads(ended.stdout.splitlines()[-1])["step"] == 20, (
        ended.stderr
    )
    return workdir


def test_two_hosts_give_the_losses_and_scores_of_one(pod_run, unbroken):
    np.testing.assert_allclose(column(pod_run, "loss"), column(unbroken, "loss"), atol=1e-4)
    for name in ("heldout_mlm_loss", "heldout_nsp_accuracy", "heldout_unigram_loss"):
        assert rows(pod_run)[-1][name] == pytest.approx(rows(unbroken)[-1][name], abs=1e-4)


def test_preemption_and_death_of_one_host_lose_nothing(pod_run, corpus, tmp_path):
    arguments = pretrain_arguments(corpus, tmp_path / "two")
    ended = on_pod(2, arguments, FAULT="SIGTERM step 4 1")
    step = bert_jax.load(tmp_path / "two").step
    assert ended.returncode == 75 and ended.stderr.count(f"saved at step {step}.") == 2, (
        ended.stderr
    )
    assert step == column(tmp_path / "two", "step")[-1] < 16

    assert on_pod(2, arguments, FAULT="SIGKILL save 16 1").returncode not in (0, 2, 3)
    assert bert_jax.load(tmp_path / "two").step < 20
    for name in ("one", "four"):
        shutil.copytree(tmp_path / "two", tmp_path / name)

    assert on_pod(2, arguments).returncode == 0
    np.testing.assert_array_equal(weights(tmp_path / "two"), weights(pod_run))
    run_training(micro_config(corpus), tmp_path / "one")
    ended = on_pod(
        4,
        pretrain_arguments(
            corpus, tmp_path / "four", "--config.mesh.fsdp=2", "--config.mesh.tensor=2"
        ),
    )
    assert ended.returncode == 0, ended.stderr
    for name in ("one", "two", "four"):
        np.testing.assert_allclose(weights(tmp_path / name), weights(pod_run), atol=1e-4)
        assert column(tmp_path / name, "step") == list(range(1, 21))


def test_a_resumed_run_stops_for_a_sigterm_that_comes_during_a_save(corpus, unbroken, tmp_path):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    for step in (12, 16, 20):
        shutil.rmtree(workdir / f"checkpoints/{step}")
    ended = on_pod(1, pretrain_arguments(corpus, workdir), FAULT="SIGTERM save 12")
    assert ended.returncode == 75 and 12 < bert_jax.load(workdir).step < 20, ended.stderr


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ("--workdir={tmp}/elsewhere", "must share it"),
        ("--config.seed=1", "differ in the config"),
        ("--config.data.path={tmp}/absent", "not a prepared corpus"),
    ],
)
def test_hosts_that_disagree_all_refuse(corpus, tmp_path, own, message):
    arguments = pretrain_arguments(corpus, tmp_path / "run")
    for host in on_hosts([arguments, [*arguments, own.format(tmp=tmp_path)]]):
        assert message in host.stderr and host.returncode == 2


@pytest.mark.full
@pytest.mark.long
def test_a_frozen_host_is_named_and_the_rehearsal_ends(corpus, tmp_path):
    command = [CHECKOUT / "launch/local_pod.sh", 2, *pretrain_arguments(corpus, tmp_path)]
    ended = run(command, FAULT="SIGSTOP step 6 1", BERT_JAX_DEAD_HOST_SECONDS="8")
    assert ended.returncode not in (0, 2, 3), ended.stderr
    assert "stopped sending heartbeats):\n1\n" in ended.stderr, ended.stderr
    assert f"1 is {socket.gethostname()}" in ended.stderr
    assert "1 host(s) did not end" in ended.stderr
