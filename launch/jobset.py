"""Prints the JobSet for gke_pretrain.sh. It is JSON, so that no argument needs YAML's quoting."""

import argparse
import json
import math
import re
from typing import Any

ACCELERATORS = {
    "v3": "tpu-v3-slice",
    "v4": "tpu-v4-podslice",
    "v5e": "tpu-v5-lite-podslice",
    "v5p": "tpu-v5p-slice",
    "v6e": "tpu-v6e-slice",
    "7x": "tpu7x",
}
BAD_INPUT, DIVERGED = 2, 3  # exit codes
SECONDS_TO_SAVE = 300


def jobset(args: argparse.Namespace) -> dict[str, Any]:
    """Returns a JobSet that restarts after a failure, unless the failure would recur."""
    final = {
        "name": "would_recur",
        "action": "FailJobSet",
        "onJobFailureReasons": ["PodFailurePolicy", "DeadlineExceeded"],
    }
    one_pool_each = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"}
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": args.name, "annotations": one_pool_each},
        "spec": {
            "failurePolicy": {"maxRestarts": args.max_tries - 1, "rules": [final]},
            "replicatedJobs": [
                {"name": "slice", "replicas": args.slices, "template": {"spec": job(args)}}
            ],
        },
    }


def job(args: argparse.Namespace) -> dict[str, Any]:
    chips = math.prod(map(int, args.topology.split("x")))
    hosts = -(-chips // args.chips_per_host)
    fatal = {"containerName": "bert-jax", "operator": "In", "values": [BAD_INPUT, DIVERGED]}
    return {
        "completionMode": "Indexed",
        "completions": hosts,
        "parallelism": hosts,
        "backoffLimit": 0,  # One host cannot rejoin the others.
        "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": fatal}]},
        **({"activeDeadlineSeconds": math.ceil(args.max_hours * 3600)} if args.max_hours else {}),
        "template": {"spec": pod(args, chips // hosts)},
    }


def pod(args: argparse.Namespace, chips: int) -> dict[str, Any]:
    container = {
        "name": "bert-jax",
        "image": args.image,
        # Kubernetes would replace $(NAME), and turns $$ into $.
        "command": ["bash", *(word.replace("$", "$$") for word in args.command)],
        "resources": {"limits": {"google.com/tpu": str(chips)}},
    }
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": SECONDS_TO_SAVE,
        "nodeSelector": {
            "cloud.google.com/gke-tpu-accelerator": ACCELERATORS[args.chip],
            "cloud.google.com/gke-tpu-topology": args.topology,
            **({"cloud.google.com/gke-spot": "true"} if args.spot else {}),
        },
        **({"serviceAccountName": args.service_account} if args.service_account else {}),
        "containers": [container],
    }


def main() -> None:
    parser = argparse.ArgumentParser("gke_pretrain.sh", usage=argparse.SUPPRESS)
    for name in ("name", "topology", "image", "service-account"):
        parser.add_argument(f"--{name}")
    for name in ("slices", "chips-per-host", "max-tries"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--chip", choices=ACCELERATORS)
    parser.add_argument("--max-hours", type=float)
    parser.add_argument("--spot", action="store_true")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    # A pod's name is longer than the JobSet's, and may have 63 characters.
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", args.name):
        parser.error("--name takes up to 40 lower-case letters, digits and hyphens.")
    example = "4x4" if args.chip in ("v3", "v5e", "v6e") else "2x2x4"
    if not re.fullmatch(re.sub(r"\d", r"[1-9]\\d*", example), args.topology):
        parser.error(f"--topology of a {args.chip} is like {example}.")
    if min(args.slices, args.chips_per_host, args.max_tries) < 1:
        parser.error("--slices, --chips-per-host and --max-tries are at least 1.")
    print(json.dumps(jobset(args), indent=2))


if __name__ == "__main__":
    main()
