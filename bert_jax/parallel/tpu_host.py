"""Finding out, without starting the TPU, whether this process could use it alone.

The TPU runtime waits for every worker of a slice, and serves one process on each worker.
"""

import contextlib
import fcntl
import glob
import logging
import os
import urllib.request

import jax

log = logging.getLogger(__name__)

_DEVICE_FILES = ("/dev/accel[0-9]*", "/dev/vfio/[0-9]*")
_LOCK_FILE = "/tmp/libtpu_lockfile"  # held by the process that has the TPU


def use_cpu_if_tpu_is_unavailable() -> None:
    """Falls back to the CPU, unless a platform or cluster is set. Call it before JAX starts."""
    is_chosen = os.environ.get("JAX_PLATFORMS") or os.environ.get("BERT_JAX_COORDINATOR")
    if is_chosen or jax.config.jax_platforms == "cpu" or jax.distributed.is_initialized():  # type: ignore[attr-defined]
        return
    is_locked = _has_unopened_tpu() and _is_locked()
    if is_locked or would_wait_for_other_workers():
        log.warning(
            "The TPU %s, so this process works on the CPU. JAX_PLATFORMS overrides this.",
            "is in use" if is_locked else "needs the slice's other workers",
        )
        jax.config.update("jax_platforms", "cpu")


def would_wait_for_other_workers() -> bool:
    """Returns whether starting JAX on this host alone would hang."""
    platforms = jax.config.jax_platforms or "tpu"  # type: ignore[attr-defined]
    return "tpu" in platforms and _has_unopened_tpu() and _count_workers() > 1


def _has_unopened_tpu() -> bool:
    devices = {path for pattern in _DEVICE_FILES for path in glob.glob(pattern)}
    return bool(devices) and devices.isdisjoint(map(os.path.realpath, glob.glob("/proc/self/fd/*")))


def _is_locked() -> bool:
    try:
        with open(_LOCK_FILE, "rb") as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def _count_workers() -> int:
    """Counts the slice's workers as JAX does: from the environment, or else the VM's metadata."""
    if os.environ.get("TPU_PROCESS_BOUNDS") == "1,1,1":  # confined to its own chips
        return 1
    workers = os.environ.get("TPU_WORKER_HOSTNAMES", "")
    if not workers and "TPU_SKIP_MDS_QUERY" not in os.environ:
        server = os.environ.get("GCE_METADATA_IP", "metadata.google.internal")
        url = f"http://{server}/computeMetadata/v1/instance/attributes/worker-network-endpoints"
        request = urllib.request.Request(url, headers={"Metadata-Flavor": "Google"})
        with contextlib.suppress(OSError), urllib.request.urlopen(request, timeout=5) as answer:
            workers = answer.read().decode()
    return workers.count(",") + 1
