"""Running on several hosts: joining the cluster, exchanging small values and sharing errors."""

import contextlib
import json
import logging
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from bert_jax.errors import BertJaxError, InputError
from bert_jax.parallel import tpu_host

log = logging.getLogger(__name__)

# JAX ends the run when a host has sent no heartbeat for this long.
DEAD_HOST_SECONDS = 60
# How long the first host waits for the last, which may still be installing.
_JOIN_SECONDS = 1200
_COLLECTIVE_SECONDS = 600
_MESSAGE_BYTES = 8192


def join() -> None:
    """Joins the cluster that BERT_JAX_COORDINATOR names. Call it before any other use of JAX."""
    coordinator = os.environ.get("BERT_JAX_COORDINATOR")
    if coordinator not in (None, "", "none") and not jax.distributed.is_initialized():
        log.info(
            "Joining the other hosts, if there are any. The run must be started on each, and each "
            "must reach host 0's port. For a host on its own, set BERT_JAX_COORDINATOR=none."
        )
        jax.distributed.initialize(
            **({} if coordinator == "auto" else _explicit_cluster(str(coordinator))),
            initialization_timeout=_JOIN_SECONDS,
            heartbeat_timeout_seconds=_env_int("BERT_JAX_DEAD_HOST_SECONDS", DEAD_HOST_SECONDS),
        )
    is_alone = not jax.distributed.is_initialized()
    if (is_alone and tpu_host.would_wait_for_other_workers()) or (_count_hosts() > 1 and is_alone):
        raise InputError("This slice has several hosts. Start the run with launch/tpu_pretrain.sh.")
    with deadline("The first exchange between the hosts"):
        names = exchange(socket.gethostname())
    if len(names) > 1:  # JAX reports a dead host by its number alone.
        log.info("Hosts: %s.", ", ".join(f"{n} is {host}" for n, host in enumerate(names)))


@contextlib.contextmanager
def joined_briefly() -> Iterator[tuple[int, int]]:
    """Joins the cluster for the block only. Yields this host's index and the number of hosts."""
    join()
    yield jax.process_index(), jax.process_count()
    jax.distributed.shutdown()


def name() -> str:
    return f"host {jax.process_index()} ({socket.gethostname()})"


@contextlib.contextmanager
def deadline(what: str) -> Iterator[None]:
    """Ends the process if the block hangs, since nothing can interrupt a collective."""
    host = name()

    def give_up() -> None:
        log.error(
            f"{what} did not finish on {host}. Open all ports between the hosts, and on GPUs "
            "set NCCL_DEBUG=WARN to see which link fails."
        )
        os._exit(BertJaxError.exit_code)

    timer = threading.Timer(_COLLECTIVE_SECONDS, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def is_leader() -> bool:
    return jax.process_index() == 0


def exchange(value: Any) -> list[Any]:
    """Returns every host's `value`, which must be small JSON. It waits for all hosts to call it."""
    if jax.process_count() == 1:
        return [value]
    message = np.frombuffer(json.dumps(value).encode().ljust(_MESSAGE_BYTES), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(message)]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Raises an InputError from the block on every host, so that none is left waiting."""
    try:
        yield
    except InputError as error:
        # JSON spends up to 12 bytes on a character.
        exchange(f"{socket.gethostname()}: {error}"[: _MESSAGE_BYTES // 16])
        raise
    for host, message in enumerate(exchange(None)):
        if message is not None:
            raise InputError(f"On host {host}, {message}")


def _count_hosts() -> int:
    """Returns the number of hosts. This also starts the devices."""
    try:
        return jax.process_count()
    except RuntimeError as error:
        raise BertJaxError(
            f"The devices of {socket.gethostname()} did not start: {error}\nEnd any other job "
            "that holds them, and check that the tpu or cuda extra is installed."
        ) from None


def _explicit_cluster(coordinator: str) -> dict[str, Any]:
    is_loopback = coordinator.startswith(("127.", "localhost:", "[::1]"))
    return {
        "coordinator_address": coordinator,
        "coordinator_bind_address": coordinator if is_loopback else None,
        "num_processes": _env_int("BERT_JAX_NUM_HOSTS"),
        "process_id": _env_int("BERT_JAX_HOST_INDEX"),
        "cluster_detection_method": "deactivate",
    }


def _env_int(variable: str, default: int | None = None) -> int:
    text = os.environ.get(variable, str(default))
    if not text.isdecimal():
        raise InputError(f"Set the environment variable {variable} to a whole number.")
    return int(text)
