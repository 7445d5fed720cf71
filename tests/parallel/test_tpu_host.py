"""With a file in place of the TPU, and a server on loopback in place of the VM's metadata."""

import http.server
import subprocess
import sys
import threading
from unittest import mock

import pytest

import bert_jax
from bert_jax.errors import InputError
from bert_jax.parallel import hosts, tpu_host

HOLD_LOCK = (
    "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX); print(); input()"
)


@pytest.fixture
def tpu_vm(tmp_path, monkeypatch):
    """A VM with one worker. `config` is JAX's as it is there, before the backends start."""
    vm = mock.Mock(workers="a:0:10.0.0.1", config=mock.Mock(jax_platforms="tpu,cpu"))

    class Metadata(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            is_right = self.path.endswith("/worker-network-endpoints")
            self.send_response(200 if is_right and self.headers["Metadata-Flavor"] else 404)
            self.end_headers()
            self.wfile.write(vm.workers.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Metadata) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("GCE_METADATA_IP", f"127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("JAX_PLATFORMS", "TPU_SKIP_MDS_QUERY", "TPU_WORKER_HOSTNAMES"):
            monkeypatch.delenv(name, raising=False)
        (tmp_path / "accel0").touch()
        monkeypatch.setattr(tpu_host, "_DEVICE_FILES", [f"{tmp_path}/accel*"])
        monkeypatch.setattr(tpu_host, "_LOCK_FILE", tmp_path / "lock")
        in_a_cluster = mock.Mock(is_initialized=lambda: False)
        monkeypatch.setattr(tpu_host, "jax", mock.Mock(config=vm.config, distributed=in_a_cluster))
        yield vm
        server.shutdown()


def falls_back(vm, source):
    vm.config.update.reset_mock()
    bert_jax.load(source)
    return vm.config.update.call_args == mock.call("jax_platforms", "cpu")


def test_one_worker_of_a_pod_loads_on_the_cpu_and_refuses_to_train(unbroken, tpu_vm, monkeypatch):
    assert not falls_back(tpu_vm, unbroken)
    tpu_vm.workers += ",b:1:10.0.0.2"
    assert falls_back(tpu_vm, unbroken)
    with pytest.raises(InputError, match="several hosts"):
        hosts.join()
    monkeypatch.setenv("JAX_PLATFORMS", "tpu")
    assert not falls_back(tpu_vm, unbroken)


def test_beside_a_running_job_a_model_loads_on_the_cpu(unbroken, tpu_vm, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", HOLD_LOCK, tmp_path / "lock"], **pipes) as job:
        job.stdout.readline()
        assert falls_back(tpu_vm, unbroken)
        with open(tmp_path / "accel0"):  # as when this process has the TPU
            assert not falls_back(tpu_vm, unbroken)
        job.communicate(b"\n")
    assert not falls_back(tpu_vm, unbroken)
