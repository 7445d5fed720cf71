#!/usr/bin/env bash
# Runs `bert-jax ARGS...` in the foreground as one host of a run, installing first if need be.
# Start it on every host. It knows nothing of gcloud, so it also serves under GKE or Slurm.
#
#   launch/run_host.sh pretrain --config=pretrain:base --config.data.path=... --workdir=...
#
# docs/tpu.md lists the variables that it reads and the exit codes.
set -euo pipefail
# shellcheck source=launch/environment.sh
source "$(dirname "$0")/environment.sh"

extras=${BERT_JAX_EXTRAS:-}
if [[ ${JAX_PLATFORMS:-} == cpu ]]; then
  export TPU_SKIP_MDS_QUERY=1
elif compgen -G '/dev/accel[0-9]*' >/dev/null || compgen -G '/dev/vfio/[0-9]*' >/dev/null; then
  extras=tpu${extras:+,$extras}
  # Naming the platform makes a TPU that fails to start an error, not a slow run on the CPU.
  export JAX_PLATFORMS=${JAX_PLATFORMS:-tpu,cpu} BERT_JAX_COORDINATOR=${BERT_JAX_COORDINATOR:-auto}
elif [[ -z ${JAX_PLATFORMS:-} ]]; then
  die "this machine has no TPU. Name one with --tpu and --zone, or rehearse with JAX_PLATFORMS=cpu."
fi

use_environment "${BERT_JAX_HOME:-$HOME/.bert_jax}/venv" "$extras"

# -P, because a folder named bert_jax in the working directory would hide the package.
PYTHONPATH=$CHECKOUT${PYTHONPATH:+:$PYTHONPATH} exec "$PYTHON" -P -m bert_jax "$@"
