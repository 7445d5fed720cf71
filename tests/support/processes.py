"""Real processes that start at once: each is forked from a server that has done the imports."""

import atexit
import contextlib
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile

# Before a command, gives it a network namespace of its own.
ONLY_LOOPBACK = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
_FORKED = multiprocessing.get_context("forkserver")
# Importing starts no JAX backend, so each child still has its own.
_FORKED.set_forkserver_preload(["bert_jax.experiments.sweep", "sklearn.metrics", __name__])


def alone(arguments, **variables):
    """`bert-jax ARGUMENTS`, with more environment variables."""
    return together([(arguments, variables)])[0]


def on_hosts(arguments_by_host, **variables):
    """One process for each host, joined on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        variables["BERT_JAX_COORDINATOR"] = f"127.0.0.1:{unused.getsockname()[1]}"
    variables |= {"BERT_JAX_NUM_HOSTS": str(len(arguments_by_host))}
    variables |= {"BERT_JAX_DEAD_HOST_SECONDS": "10"}
    return together(
        (arguments, variables | {"BERT_JAX_HOST_INDEX": str(host)})
        for host, arguments in enumerate(arguments_by_host)
    )


def on_pod(hosts, arguments, **variables):
    """As launch/local_pod.sh reports it: the first failure's code, and host 0's result."""
    ended = on_hosts([arguments] * hosts, **variables)
    code = next((host.returncode for host in ended if host.returncode), 0)
    stderr = "".join(host.stderr for host in ended)
    return subprocess.CompletedProcess(arguments, code, ended[0].stdout, stderr)


def together(commands):
    with contextlib.ExitStack() as stack:
        started = []
        for arguments, variables in commands:
            out, err = (stack.enter_context(tempfile.NamedTemporaryFile("r")) for _ in range(2))
            job = ([*map(str, arguments)], os.environ | variables, out.name, err.name)
            process = _FORKED.Process(target=_main, args=job)
            process.start()
            stack.callback(process.kill)
            started.append((process, out, err))
        for process, _, _ in started:
            process.join(600)
        return [
            subprocess.CompletedProcess([], process.exitcode, out.read(), err.read())
            for process, out, err in started
        ]


def _main(arguments, environment, out, err):
    from bert_jax.cli.main import main

    os.environ.clear()
    os.environ.update(environment)
    for path, descriptor in ((out, 1), (err, 2)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv[1:] = arguments
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # multiprocessing skips them, and JAX leaves its cluster in one.
