#!/usr/bin/env bash
# Runs `bert-jax ARGS...` in the foreground as one host of a run, installing first if need be.
# Start it on every host. It knows nothing of gcloud, and is also what GKE and Slurm start.
#
#   launch/run_host.sh pretrain --config=pretrain:base --config.data.path=... --workdir=...
#
# docs/tpu.md lists the variables that it reads and the exit codes.
set -euo pipefail
# shellcheck source=launch/environment.sh
source "$(dirname "$0")/environment.sh"

# Kaggle and Colab have no cluster to discover, and JAX fails when it tries.
is_only_host() {
  [[ -n ${KAGGLE_KERNEL_RUN_TYPE:-}${COLAB_RELEASE_TAG:-} ]] ||
    [[ -n ${TPU_WORKER_HOSTNAMES:-} && $TPU_WORKER_HOSTNAMES != *,* && ${MEGASCALE_NUM_SLICES:-1} == 1 ]]
}

# Naming the platform makes an accelerator that fails to start an error, not a slow run on the CPU.
case $(find_accelerator) in
  tpu)
    is_only_host && coordinator=none || coordinator=auto
    export JAX_PLATFORMS=${JAX_PLATFORMS:-tpu,cpu} BERT_JAX_COORDINATOR=${BERT_JAX_COORDINATOR:-$coordinator}
    # The firewall rule that comes with a TPU VM opens this port, and not JAX's own 8482.
    [[ -n ${KUBERNETES_SERVICE_HOST:-} ]] || export JAX_COORDINATOR_PORT=${JAX_COORDINATOR_PORT:-8476}
    ;;
  cuda) export JAX_PLATFORMS=${JAX_PLATFORMS:-cuda,cpu} ;;
  *)
    [[ -n ${JAX_PLATFORMS:-} ]] ||
      die "$HOSTNAME has no TPU or GPU. Name a TPU with --tpu and --zone, or rehearse with JAX_PLATFORMS=cpu."
    export TPU_SKIP_MDS_QUERY=1
    ;;
esac

use_environment "${BERT_JAX_HOME:-$HOME/.bert_jax}/venv" "$(with_accelerator "${BERT_JAX_EXTRAS:-}")"

# -P, because a folder named bert_jax in the working directory would hide the package.
PYTHONPATH=$CHECKOUT${PYTHONPATH:+:$PYTHONPATH} exec "$PYTHON" -P -m bert_jax "$@"
