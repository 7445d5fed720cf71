#!/usr/bin/env bash
# Times bert_jax against transformers on PyTorch, each in an environment of its own.
#
#   benchmarks/run.sh --data=FOLDER [--only NAME...] [--repeats=3]
#
# Run nothing else meanwhile.
set -euo pipefail
# shellcheck source=launch/environment.sh
source "$(dirname "$0")/../launch/environment.sh"
export JAX_PLATFORMS=cpu TPU_SKIP_MDS_QUERY=1 PYTHONPATH=$CHECKOUT

use_environment "$CHECKOUT/.venv-peers" peers
peer_python=$PYTHON
use_environment "$CHECKOUT/.venv-benchmarks" ""
exec "$PYTHON" -m benchmarks.compare --peer_python="$peer_python" "$@"
