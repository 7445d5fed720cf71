"""The checks that every host runs before compiling. An error names the host and the fix."""

import collections
import logging
import math
import os
import shutil
import socket
import uuid
from typing import Any

import jax
import numpy as np
from humanize import naturalsize
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bert_jax.checkpoints import digests
from bert_jax.config.kinds import MODEL, PATH
from bert_jax.config.schema import all_keys, flatten
from bert_jax.errors import BertJaxError, InputError
from bert_jax.parallel import hosts, sharding
from bert_jax.storage import files
from bert_jax.storage.lock import LOCK_FOLDER
from bert_jax.training.workdir.retention import Retention
from bert_jax.training.workdir.start import Start

log = logging.getLogger(__name__)


def check_devices(mesh: Mesh) -> None:
    """Checks that all hosts have the same devices, and that a sum over the mesh comes out right."""
    local_devices = f"{jax.local_device_count()} of {jax.local_devices()[0].device_kind}"
    seen = hosts.exchange((socket.gethostname(), local_devices))
    [(usual, _)] = collections.Counter(devices for _, devices in seen).most_common(1)
    for host, (name, devices) in enumerate(seen):
        if devices != usual:
            raise InputError(
                f"Host {host} ({name}) sees {devices} devices, and others see {usual}. End any "
                "other job there, and give every host the same JAX_PLATFORMS and visible devices."
            )
    if mesh.size > 1 and (total := _sum_of_ones(mesh)) != mesh.size:
        raise BertJaxError(
            f"On {hosts.name()}, a 1 from each of {mesh.size} devices sums to {total}. "
            "The hardware is faulty: replace the slice or the node."
        )


def check_workdir(workdir: files.Path, flag: str = "--workdir") -> None:
    """Checks that every host can write to it, and sees what the others write."""
    stem = hosts.exchange(uuid.uuid4().hex)[0]
    probes = [workdir / LOCK_FOLDER / f"probe-{stem}-{i}" for i in range(jax.process_count())]
    probe = probes[jax.process_index()]
    with hosts.together():
        try:
            files.make_dir(probe.parent)
            files.write_bytes(probe, b"")
        except (InputError, PermissionError) as error:
            raise InputError(
                f"{flag}: {hosts.name()} cannot write to {workdir} ({error}). Give its account "
                "the right to: in a bucket, that is roles/storage.admin."
            ) from None
    views = hosts.exchange((hosts.name(), probes[0].exists()))
    probe.unlink()
    if unshared_hosts := [name for name, sees in views if not sees]:
        raise InputError(
            f"{flag}: {', '.join(unshared_hosts)} cannot see what host 0 writes to that folder. "
            "All hosts must share it: use a gs:// path or a network file system."
        )


def check_hosts_agree(start: Start) -> None:
    """Checks that all hosts have the same config and data. Only the paths may differ."""
    paths = {name for name, key in all_keys().items() if key.kind in (MODEL, PATH)}
    values = {name: x for name, x in flatten(start.provenance.config).items() if name not in paths}
    views = hosts.exchange({"the config": digests.of_json(values), **start.provenance.fingerprints})
    for host, view in enumerate(views):
        if different := [name for name in view if view[name] != views[0].get(name)]:
            raise InputError(f"Hosts 0 and {host} differ in {' and '.join(different)}.")


def check_room(start: Start, state: Any, retention: Retention) -> None:
    """Refuses a disk that the next few checkpoints would fill, and warns if later ones would."""
    checkpoints, done = start.workdir.checkpoints, start.step
    if files.is_remote(checkpoints):
        return
    size = sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(state))
    last_step = start.provenance.config.train.steps
    keep_every = retention.keep_every or last_step + 1
    saves_left = math.ceil((last_step - done) / retention.checkpoint_every)
    present = set(start.found_steps) - retention.protected_steps(start.workdir)
    replaced = min(len(present), retention.keep_last)
    # The oldest is deleted only after the next save, and a branch first copies its parent's step.
    needed = min(saves_left + start.branches, retention.keep_last + 1 - replaced)
    advice = "Free some room, use another --workdir, or lower train.keep_last."
    files.check_room(checkpoints.parent, needed * size, f"{needed} more checkpoint(s)", advice)
    total_bytes = (needed + last_step // keep_every - done // keep_every) * size
    if total_bytes > (free := shutil.disk_usage(os.fspath(checkpoints.parent)).free):
        log.warning(
            f"The run's checkpoints will take {naturalsize(total_bytes)}, and {hosts.name()} has "
            f"{naturalsize(free)} free. Free some room, or raise train.keep_every."
        )


def _sum_of_ones(mesh: Mesh) -> int:
    layout = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    ones = jax.make_array_from_callback((mesh.size,), layout, lambda _: np.ones(1, np.int32))
    with hosts.deadline("A sum over all devices"):
        return int(jax.jit(jax.numpy.sum, out_shardings=sharding.replicated(mesh))(ones))
