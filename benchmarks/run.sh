#!/usr/bin/env bash
# Runs a benchmark, with each peer in an environment of its own. docs/performance.md has the results.
#
#   benchmarks/run.sh cpu --data=FOLDER      against transformers on PyTorch
#   benchmarks/run.sh gpu                    the same on an NVIDIA GPU, in bfloat16, offline
#   benchmarks/run.sh loader --data=FOLDER   how fast batches are built, and how full they are
#   benchmarks/run.sh long --data=FOLDER     a step's time and memory at lengths 2,048 and 8,192
#   benchmarks/run.sh search                 exact search against its matmul
#   benchmarks/run.sh tpu                    the compiler's estimate, against transformers on Flax
#   benchmarks/run.sh scaling                the same estimate on slices of each size
#
# Each takes --help. Run nothing else beside the first five.
set -euo pipefail
CHECKOUT=$(cd "$(dirname "$0")/.." && pwd)
environment() { "$CHECKOUT/launch/start.sh" environment "$@"; }
use_environment() { PYTHON=$(environment python "$@"); }
accelerator=$(environment accelerator)
export JAX_PLATFORMS=cpu TPU_SKIP_MDS_QUERY=1 PYTHONPATH=$CHECKOUT

case ${1:-} in
  cpu | gpu)
    use_environment "$CHECKOUT/.venv-peers" peers
    set -- "$@" --peer_python="$PYTHON"
    ;;
  tpu)
    # The last transformers with Flax needs an older huggingface_hub than ours, but the same JAX.
    grep -hE '^(jax|jaxlib|flax|optax|libtpu)==' "$CHECKOUT"/requirements*.txt |
      environment install "$CHECKOUT/.venv-flax-peer" --requirement - 'transformers==4.57.*'
    set -- "$@" --peer_python="$CHECKOUT/.venv-flax-peer/bin/python"
    ;;
  loader | long | search | scaling) ;;
  *) sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" && exit 2 ;;
esac
case $1-$accelerator in
  tpu-* | scaling-*) use_environment "$CHECKOUT/.venv-benchmarks-tpu" tpu ;;
  gpu-cuda) use_environment "$CHECKOUT/.venv-benchmarks-cuda" cuda ;;
  *) use_environment "$CHECKOUT/.venv-benchmarks" "" ;;
esac
exec "$PYTHON" -m "benchmarks.$1" "${@:2}"
