"""Stands in for `gcloud compute tpus`: a TPU whose two workers are folders on this machine.

STAND_IN names a folder that holds the TPU's `state`, the workers' homes, and a log of the `calls`.
Only flags that gcloud's reference lists are accepted.
"""

import argparse
import os
import pathlib
import shutil
import subprocess
import sys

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


def main(root, group, verb, words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--project")
    for flag in ["--zone", *FLAGS[group, verb]]:
        parser.add_argument(flag, required=True)
    for switch in filter(None, ["--quiet", SWITCHES.get(verb)]):
        parser.add_argument(switch, action="store_true")
    given = parser.parse_args(words)
    with (root / "calls").open("a") as calls:
        print(group, verb, file=calls)
    state = (root / "state").read_text() if (root / "state").exists() else None
    homes = [root / "workers/0", root / "workers/1"]

    if verb == "list":
        print("another-tpu\tPREEMPTED")
        if group == "queued-resources":
            state = {"READY": "ACTIVE", "PREEMPTED": "SUSPENDED\tSERVICE"}.get(state, state)
        print(f"pod\t{state}" if state else "")
    elif verb == "create":
        assert state is None
        if (root / "sold out").exists():
            return 1
        for home in homes:
            home.mkdir(parents=True)
        (root / "state").write_text("READY")
    elif verb == "delete":
        shutil.rmtree(root / "workers")
        (root / "state").unlink()
    elif state != "READY":
        return 255
    elif verb == "scp":
        assert given.names[1] == "pod:" and given.worker == "all"
        for home in homes:
            shutil.copy(given.names[0], home)
    else:
        return max(
            subprocess.run(
                ["sh", "-c", given.command],
                cwd=home,
                env=os.environ | {"HOME": str(home), "BERT_JAX_HOST_INDEX": home.name},
            ).returncode
            for home in homes
            if given.worker in ("all", home.name)
        )
    return 0


if __name__ == "__main__":
    assert sys.argv[1:3] == ["compute", "tpus"]
    sys.exit(main(pathlib.Path(os.environ["STAND_IN"]), *sys.argv[3:5], sys.argv[5:]))
