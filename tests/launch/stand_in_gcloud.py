"""Stands in for `gcloud compute tpus`: a TPU whose two workers are folders on this machine.

STAND_IN names a folder that holds the TPU's `state`, the workers' homes, and a log of the `calls`.
Flags and behaviour follow the source of gcloud 588. These files there change what happens:

    health      the node's, if not HEALTHY
    dead        worker 1 does not answer
    sold out    nothing can be created
    no alpha    gcloud lacks its alpha component
"""

import argparse
import os
import pathlib
import shutil
import subprocess
import sys
import time

FLAGS = {
    ("tpu-vm", "ssh"): ["--worker", "--command"],
    ("tpu-vm", "scp"): ["--worker"],
    ("tpu-vm", "list"): ["--format"],
    ("tpu-vm", "create"): ["--accelerator-type", "--version"],
    ("tpu-vm", "delete"): [],
    ("queued-resources", "list"): ["--format"],
    ("queued-resources", "create"): ["--accelerator-type", "--runtime-version", "--node-id"],
    ("queued-resources", "delete"): [],
}
SWITCHES = {"ssh": "--internal-ip", "scp": "--internal-ip", "create": "--spot", "delete": "--force"}
ON_ALPHA = {
    **dict.fromkeys(("ssh", "scp"), "--tunnel-through-iap"),
    "create": "--autocheckpoint-enabled",
}


def parse(is_alpha, group, verb, words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--project")
    for flag in ["--zone", *FLAGS[group, verb]]:
        parser.add_argument(flag, required=True)
    for switch in filter(None, ["--quiet", SWITCHES.get(verb), is_alpha and ON_ALPHA.get(verb)]):
        parser.add_argument(switch, action="store_true")
    if verb == "create":
        parser.add_argument("--service-account")
    if verb in ("ssh", "scp"):
        parser.add_argument(f"--{verb}-flag", dest="options", action="append", default=[])
    return parser.parse_args(words)


def main(root, is_alpha, group, verb, words):
    given = parse(is_alpha, group, verb, words)
    with (root / "calls").open("a") as calls:
        print(group, verb, file=calls)
    state = (root / "state").read_text() if (root / "state").exists() else None
    homes = [root / "workers/0", root / "workers/1"]

    if verb == "list":
        print("another-tpu\tPREEMPTED")
        if group == "queued-resources":
            state = {"READY": "ACTIVE", "PREEMPTED": "SUSPENDED\tSERVICE"}.get(state, state)
        elif state and "health" in given.format:
            state += (
                f"\t{(root / 'health').read_text() if (root / 'health').exists() else 'HEALTHY'}"
            )
        print(f"pod\t{state}" if state else "")
    elif verb == "create":
        assert state is None
        if (root / "sold out").exists():
            return 1
        for home in homes:
            home.mkdir(parents=True)
        if getattr(given, "autocheckpoint_enabled", False):
            (root / "workers/autocheckpoint").touch()
        (root / "state").write_text("READY")
    elif verb == "delete":
        shutil.rmtree(root / "workers")
        for name in ("state", "health", "dead"):
            (root / name).unlink(missing_ok=True)
    elif state != "READY":
        return 255
    else:
        chosen = [home for home in homes if given.worker in ("all", home.name)]
        if verb == "scp" and agent_lacks_the_key():
            sys.exit("ERROR: SSHKeyNotInAgent")
        return max(on_worker(root, home, verb, given) for home in chosen)
    return 0


def on_worker(root, home, verb, given):
    if home.name == "1" and (root / "dead").exists():
        if not all(
            f"-o{name}=" in str(given.options) for name in ("ConnectTimeout", "ServerAliveInterval")
        ):
            time.sleep(600)
        return 255
    if verb == "scp":
        assert given.names[1] == "pod:"
        shutil.copy(given.names[0], home)
        return 0
    variables = os.environ | {"HOME": str(home), "BERT_JAX_HOST_INDEX": home.name}
    return subprocess.run(["sh", "-c", given.command], cwd=home, env=variables).returncode


def agent_lacks_the_key():
    """With no agent, or an empty one, gcloud only warns."""
    if "SSH_AUTH_SOCK" not in os.environ:
        return False
    key = os.path.expanduser("~/.ssh/google_compute_engine")
    held = subprocess.run(["ssh-add", "-l"], capture_output=True, text=True)
    own = subprocess.run(["ssh-keygen", "-lf", key], capture_output=True, text=True)
    return held.returncode == 0 and (
        own.returncode != 0 or own.stdout.split()[1] not in held.stdout
    )


if __name__ == "__main__":
    root, is_alpha = pathlib.Path(os.environ["STAND_IN"]), sys.argv[1] == "alpha"
    words = sys.argv[1 + is_alpha :]
    assert words[:2] == ["compute", "tpus"]
    if is_alpha and (root / "no alpha").exists():
        sys.exit("You do not currently have this command group installed.")
    sys.exit(0 if "--help" in words else main(root, is_alpha, *words[2:4], words[4:]))
