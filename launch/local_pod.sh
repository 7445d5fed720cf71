#!/usr/bin/env bash
# Rehearses a pod: runs `bert-jax ARGS...` as N processes on this machine's CPU, joined on loopback.
#
#   launch/local_pod.sh 2 pretrain --config=pretrain:tiny --config.data.path=CORPUS --workdir=RUN
#
# Host 0 prints as usual, and the others' lines are marked. Ctrl-C and SIGTERM save first.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=launch/environment.sh
source "$here/environment.sh"

[[ ${1:-} != -h && ${1:-} != --help ]] || { print_help && exit; }
[[ $# -ge 2 && $1 =~ ^[1-9][0-9]*$ ]] || die "give the number of hosts, then a verb. See --help."
hosts=$1 && shift

use_environment "$CHECKOUT/.venv" demo
port=$("$PYTHON" -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
export BERT_JAX_PYTHON=$PYTHON JAX_PLATFORMS=cpu
export BERT_JAX_COORDINATOR=127.0.0.1:$port BERT_JAX_NUM_HOSTS=$hosts

# Job control gives each host a process group, so that a signal reaches it once, through the traps.
set -m
BERT_JAX_HOST_INDEX=0 bash "$here/run_host.sh" "$@" </dev/null &
pids=($!)
for ((host = 1; host < hosts; host++)); do
  BERT_JAX_HOST_INDEX=$host bash "$here/run_host.sh" "$@" </dev/null \
    > >(trap '' INT TERM && sed "s/^/[host $host] /" >&2) 2>&1 &
  pids+=($!)
done
set +m
trap 'kill -INT "${pids[@]}" 2>/dev/null || true' INT
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' TERM HUP

result=0 deadline=''
while ((${#pids[@]})); do
  running=()
  for pid in "${pids[@]}"; do
    if kill -0 "$pid" 2>/dev/null; then
      running+=("$pid")
    else
      wait "$pid" || { code=$? && ((result)) || result=$code; }
    fi
  done
  pids=(${running[@]+"${running[@]}"})
  # A frozen host never follows the others.
  ((result == 0)) || deadline=${deadline:-$((SECONDS + ${BERT_JAX_DEAD_HOST_SECONDS:-60}))}
  if [[ -n $deadline && ${#pids[@]} != 0 ]] && ((SECONDS > deadline)); then
    say "${#pids[@]} host(s) did not end with the others, and are killed. The same command resumes."
    kill -KILL "${pids[@]}" 2>/dev/null || true
    deadline=''
  fi
  sleep 0.2 || true
done
exit "$result"
