import json
import pathlib
import shlex
import socket
import sys

import numpy as np
import pytest

from tests.support.cloud import A_RUN, AWKWARD, ON_POD, WATCH, wait_until
from tests.support.runs import CHECKOUT, MICRO, column, run, weights


@pytest.mark.parametrize(("where", "hosts"), [([], 1), (ON_POD, 2)], ids=["this host", "slice"])
def test_start_status_logs_and_stop(cloud, where, hosts):
    cloud.create()
    arguments = [*where, "--verb=finetune", *A_RUN, *AWKWARD]
    assert cloud.launch("status", *where).stdout.count(" none ") == hosts
    assert cloud.launch(*arguments).returncode == 0
    wait_until(lambda: len(cloud.lines("jobs")) == hosts)
    assert cloud.launch(*arguments).stdout.count("already running") == hosts
    assert cloud.launch(*where, *A_RUN).returncode == 2
    assert cloud.launch("status", *where).stdout.count(" running ") == hosts
    assert "a line of the log" in cloud.launch("logs", *where).stdout
    assert cloud.launch("stop", *where).stdout.count("stopped") == hosts
    assert [json.loads(job) for job in cloud.lines("jobs")] == [
        ["finetune", *A_RUN, *AWKWARD]
    ] * hosts


def test_prepare_reaches_every_host_with_its_own_flags(cloud):
    cloud.create()
    flags = ["--input=gs://bucket/text", "--dedupe", "--output=gs://bucket/corpus"]
    assert cloud.launch(*ON_POD, "--verb=prepare", *flags[:2]).returncode == 2
    assert cloud.launch(*ON_POD, "--verb=prepare", *flags).returncode == 0
    wait_until(lambda: len(cloud.lines("jobs")) == 2)
    for verb, *given in map(json.loads, cloud.lines("jobs")):
        assert (verb, sorted(given)) == ("prepare", sorted(flags))


@pytest.mark.parametrize(
    ("code", "result", "starts"), [(0, 0, 1), (2, 2, 1), (3, 3, 1), (1, 1, 3), (75, 1, 3)]
)
def test_only_crashes_and_preemptions_are_tried_again_and_not_forever(cloud, code, result, starts):
    cloud.create()
    (cloud.root / "outcome").write_text(str(code))
    assert cloud.launch(*WATCH, *A_RUN, "--max-tries=3").returncode == result
    assert cloud.lines("calls").count("tpu-vm scp") == starts
    if starts == 1:  # Nor by a watcher that is itself started again.
        assert cloud.launch(*WATCH, *A_RUN).returncode == result
        assert cloud.lines("calls").count("tpu-vm scp") == 1


@pytest.mark.parametrize("kind", [["--spot"], ["--spot", "--queued"]])
def test_a_run_that_is_stopped_while_its_slice_is_down_stays_stopped(cloud, kind):
    watcher = cloud.watch(*A_RUN, "--recreate=v5e-16", *kind)
    wait_until(lambda: len(cloud.lines("jobs")) == 2)
    cloud.preempt()
    wait_until(lambda: len(cloud.lines("jobs")) == 4)
    (cloud.root / "state").write_text("STOPPING")
    cloud.launch("stop", *ON_POD)
    cloud.preempt()
    assert "was stopped" in watcher.communicate(timeout=60)[1]
    group = "queued-resources" if "--queued" in kind else "tpu-vm"
    changes = [call for call in cloud.lines("calls") if call.endswith(("create", "delete"))]
    assert changes == [f"{group} create", f"{group} delete"] * 2


def test_no_tpu_is_made_or_deleted_unasked_or_after_its_owner_deleted_it(cloud):
    assert "does not exist" in cloud.launch(*WATCH, *A_RUN).stderr
    (cloud.root / "state").write_text("PREEMPTED")
    assert "--recreate was not given" in cloud.launch(*WATCH, *A_RUN).stderr
    (cloud.root / "state").write_text("CREATING")
    watcher = cloud.watch(*A_RUN, "--recreate=v4-32")
    assert "is CREATING" in watcher.stderr.readline()
    (cloud.root / "state").unlink()
    assert "does not exist" in watcher.communicate(timeout=60)[1]
    (cloud.root / "state").write_text("SUSPENDED\tUSER")
    assert cloud.launch(*WATCH, *A_RUN, "--recreate=v4-32", "--queued").returncode == 130
    assert set(cloud.lines("calls")) == {"tpu-vm list", "queued-resources list"}


def test_a_shortage_of_tpus_does_not_use_up_the_starts(cloud):
    (cloud.root / "sold out").touch()
    (cloud.root / "outcome").write_text("0")
    arguments = [*WATCH, *A_RUN, "--recreate=v4-32", "--max_tries=1", "--poll-seconds=0.05"]
    assert "could not be created" in cloud.launch(*arguments).stderr
    assert cloud.lines("calls").count("tpu-vm create") == 10
    (cloud.root / "sold out").unlink()
    assert cloud.launch(*arguments).returncode == 0


def test_a_failed_install_is_worth_another_try(cloud):
    cloud.script("uv", "raise SystemExit(2)")
    cloud.variables["BERT_JAX_PYTHON"] = ""
    cloud.launch(*A_RUN, "--no-check")
    wait_until(lambda: " running " not in cloud.launch("status").stdout)
    assert " failed " in cloud.launch("status").stdout


def test_a_dry_run_prints_every_command_and_runs_none(cloud):
    flags = ["--dry_run", "--recreate=v6e-16", "--project=p", "--config=configs/pretrain.py:large"]
    printed = cloud.launch(*WATCH, *A_RUN, *flags, AWKWARD[0]).stdout.splitlines()
    calls = [shlex.split(line) for line in printed if line.startswith("gcloud")]
    assert [call[call.index("tpu-vm") + 1] for call in calls] == [
        "list",
        "ssh",
        "delete",
        "create",
        "scp",
        "ssh",
        "delete",
    ]
    assert all("--project=p" in call for call in calls) and "--version=v2-alpha-tpuv6e" in calls[3]
    remote = shlex.split(next(word for word in calls[-2] if word.startswith("--command=")))
    assert remote[-3:] == [
        "--config=.bert_jax/checkout/configs/pretrain.py:large",
        A_RUN[1],
        AWKWARD[0],
    ]
    assert not cloud.lines("calls") and not (cloud.root / "workstation").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tpu=pod", *A_RUN], "go together"),
        (["--config=pretrain:base"], "needs --config and --workdir"),
        (["stpo", *ON_POD, *A_RUN], "no action stpo"),
        ([*WATCH, *A_RUN, "--spot=no"], "--spot takes no value"),
        ([*A_RUN, "--dry-rnu"], "no option --dry-rnu"),
        ([*ON_POD, *A_RUN, "--config=absent.py"], "does not exist"),
        ([*WATCH, *A_RUN, "--recreate=v4-8", "--workdir=run"], "deleted with the TPU"),
        ([*WATCH, *A_RUN, "--recreate=v4-8", "--workdir=/home/me/run"], "workers' own disks"),
        ([*WATCH, *A_RUN, "--recreate=v4-8", "--workdir=/tmp/run"], "workers' own disks"),
        ([*WATCH, *A_RUN, "--recreate=v4-8", "--delete-when-over", "--workdir=/usr/run"], "gs://"),
        ([*WATCH, *A_RUN, "--delete-when-over"], "goes with --recreate"),
        ([*WATCH, *A_RUN, "--max-hours=two"], "takes a number"),
    ],
)
def test_mistakes_are_refused_before_any_call(cloud, arguments, message):
    ended = cloud.launch(*arguments)
    assert ended.returncode == 2 and message in ended.stderr and not cloud.lines("calls")


def test_the_workers_get_a_config_from_anywhere_with_its_modules_and_nothing_else(cloud):
    own = ["my ideas/mine.py", "my ideas/helper.py", "my ideas/kit/__init__.py", "other/layer.py"]
    for name in (*own, "my ideas/kit/deep/more.py", "my ideas/secret.txt", "my ideas/runs/a.py"):
        (cloud.root / name).parent.mkdir(parents=True, exist_ok=True)
        (cloud.root / name).write_text(name)
    cloud.create()
    files = [f"--config={cloud.root}/{own[0]}:base", f"--import={cloud.root}/{own[3]}"]
    assert cloud.launch(*ON_POD, *A_RUN, *files, "--import=a.module").returncode == 0
    wait_until(lambda: len(cloud.lines("jobs")) == 2)
    _, config, _, layer, module = json.loads(cloud.lines("jobs")[0])
    for home in cloud.root.glob("workers/[01]"):
        folder = (home / config.removeprefix("--config=").removesuffix(":base")).parent
        shipped = {path.read_text() for path in folder.rglob("*") if path.is_file()}
        assert shipped == {*own[:3], "my ideas/kit/deep/more.py"}
        assert (home / layer.removeprefix("--import=")).read_text() == own[3]
    assert module == "--import=a.module"


@pytest.mark.long
def test_a_real_run_is_carried_through_a_preemption(cloud, corpus, unbroken, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cloud.variables |= {
            "BERT_JAX_COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}",
            "BERT_JAX_NUM_HOSTS": "2",
        }
    # A harmless signal, for the pause that FAULT adds to each step from then on.
    cloud.variables |= {"BERT_JAX_PYTHON": sys.executable, "FAULT": "SIGCONT step 1"}
    workdir = tmp_path / "a run's (folder)"
    watcher = cloud.watch(
        f"--config={MICRO}",
        f"--config.data.path={corpus}",
        f"--workdir={workdir}",
        "--recreate=v5e-16",
        "--spot",
        "--poll-seconds=2",
    )
    wait_until(lambda: len(cloud.lines(f"{workdir.name}/metrics.jsonl")) > 2)
    cloud.preempt()
    report = watcher.communicate(timeout=300)[1]
    assert watcher.returncode == 0 and "Try 2 of" in report and "Try 3" not in report, report
    assert "Resuming from step" in cloud.launch("logs", *ON_POD).stdout
    assert column(workdir, "step") == list(range(1, 21))
    np.testing.assert_allclose(weights(workdir), weights(unbroken), atol=1e-4)


def test_every_script_passes_shellcheck():
    scripts = [*CHECKOUT.glob("[!.]*/**/*.sh"), CHECKOUT / ".ci/run"]
    ended = run(
        [pathlib.Path(sys.executable).with_name("shellcheck"), "-x", "-P", CHECKOUT, *scripts]
    )
    assert ended.returncode == 0, ended.stdout
