#!/usr/bin/env bash
# Runs the tests, in an environment of their own.
#
#   tests/run.sh [--full [--long]] [ARGUMENTS OF pytest]
#
# --full adds ruff, mypy, and the tests that need PyTorch, TensorFlow, models from Hugging Face, the
# TPU compiler, a storage emulator or the data in BERT_JAX_DATA. --long adds the slowest of
# them.
set -euo pipefail
cd "$(dirname "$0")/.."
environment() { launch/start.sh environment "$@"; }
export JAX_PLATFORMS=cpu TPU_SKIP_MDS_QUERY=1

if [[ ${1:-} == --full ]]; then
  extras=test,peers,notebook,tf,demo,wandb,mlflow,mteb
  # Not every package index serves libtpu. Any version will do here, so a wrong pin stays an error.
  if [[ -n ${BERT_JAX_PYTHON:-} ]] || environment install .venv-full --dry-run --no-deps libtpu; then
    extras+=,tpu
  else
    echo "The package index does not serve libtpu: the tests with the TPU compiler will NOT run." >&2
  fi
  PYTHON=$(environment python "$PWD/.venv-full" "$extras")
  "$PYTHON" -m ruff check .
  "$PYTHON" -m ruff format --check .
  "$PYTHON" -m mypy
else
  PYTHON=$(environment python "$PWD/.venv-test" test)
fi
# Many tests start a process, and Python may have been told not to cache what it compiles.
"$PYTHON" -m compileall -q bert_jax configs
# In file order: by default the files with the fewest tests go last, and those are the slowest.
exec "$PYTHON" -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder \
  --durations=10 -rfEs "$@"
