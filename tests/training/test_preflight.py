import logging
import socket
import sys
import threading
from unittest import mock

import jax
import pytest

from bert_jax.errors import BertJaxError, InputError
from bert_jax.parallel import chips, hosts
from bert_jax.parallel.mesh import MeshShape, local_mesh
from bert_jax.storage import files
from bert_jax.training import preflight
from bert_jax.training.run import run_training
from tests.support.processes import alone
from tests.support.runs import micro_config, pretrain_arguments, rows, weights

HERE = socket.gethostname()


def test_a_host_with_other_devices_is_named(monkeypatch):
    seen = [("a", "4 of TPU v4"), ("b", "1 of cpu"), ("c", "4 of TPU v4")]
    monkeypatch.setattr(hosts, "exchange", lambda _: seen)
    with pytest.raises(InputError, match=r"Host 1 \(b\) sees 1 of cpu .* JAX_PLATFORMS"):
        preflight.check_devices(local_mesh())


def test_devices_that_do_not_start_name_the_host_and_are_worth_another_try(corpus, tmp_path):
    config = tmp_path / "absent_platform.py"
    config.write_text("import jax\njax.config.update('jax_platforms', 'rocm')")
    ended = alone(pretrain_arguments(corpus, tmp_path / "run", f"--import={config}"))
    assert ended.returncode == 1 and f"devices of {HERE} did not start" in ended.stderr


def test_a_collective_that_is_wrong_or_hangs_ends_the_run(eight_devices, monkeypatch, caplog):
    with eight_devices():
        mesh = MeshShape(fsdp=2, tensor=2).build(jax.devices())
    preflight.check_devices(mesh)
    monkeypatch.setattr(jax.numpy, "sum", lambda x: x[1:].sum())
    with pytest.raises(BertJaxError, match=f"{HERE}.* 8 devices sums to 7"):
        preflight.check_devices(mesh)

    ended = threading.Event()
    monkeypatch.setattr(hosts, "_COLLECTIVE_SECONDS", 0)
    monkeypatch.setattr(hosts.os, "_exit", lambda code: ended.set())
    with hosts.deadline("A sum"):
        assert ended.wait(60) and f"A sum did not finish on host 0 ({HERE})" in caplog.text


def test_a_workdir_that_a_host_cannot_write_to(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "write_bytes", mock.Mock(side_effect=PermissionError("denied")))
    with pytest.raises(InputError, match=rf"{HERE}\) cannot write .* roles/storage.admin"):
        preflight.check_workdir(files.as_path(tmp_path))


def test_a_disk_without_room_for_the_checkpoints(corpus, unbroken, tmp_path, monkeypatch, caplog):
    checkpoint = 3 * weights(unbroken).nbytes  # with Adam's two moments
    config = micro_config(corpus, {"train.keep_last": 1, "train.keep_every": 4})
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: mock.Mock(free=1.9 * checkpoint))
        with pytest.raises(InputError, match=f"{HERE} has .* 2 more checkpoint.* train.keep_last"):
            run_training(config, tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda _: mock.Mock(free=2.1 * checkpoint))
    with caplog.at_level(logging.WARNING):
        assert (
            run_training(config, tmp_path)["step"] == 20 and "raise train.keep_every" in caplog.text
        )


def test_mfu_is_logged_for_known_chips(corpus, unbroken, tmp_path, monkeypatch, caplog):
    assert chips.peak_flops([mock.Mock(device_kind="TPU v3")] * 8) == 4 * 123e12
    assert "mfu" not in rows(unbroken)[0]
    monkeypatch.setitem(chips._DEVICE_FLOPS, "cpu", 1e11)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)  # It would get a progress bar.
    with caplog.at_level(logging.INFO, "bert_jax"):
        run_training(micro_config(corpus), tmp_path)
    row = rows(tmp_path)[-1]
    assert row["mfu"] == pytest.approx(row["flops_per_second"] / 1e11)
    assert f"MFU {row['mfu']:.1%}" in caplog.text
