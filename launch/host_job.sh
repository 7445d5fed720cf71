#!/usr/bin/env bash
# This host's one background job, which outlives the SSH connection that started it.
#
#   host_job.sh start ARGS...   run launch/run_host.sh ARGS... unless that is already running
#   host_job.sh status          print "job HOST STATE ID", where ID stands for the ARGS
#   host_job.sh logs [-f]
#   host_job.sh stop            save and end, and be marked as stopped on purpose
#   host_job.sh kill            end at once
set -euo pipefail
shopt -s extglob

state=${BERT_JAX_HOME:-$HOME/.bert_jax}
job=$state/job
STOP_SECONDS=900
mkdir -p "$job"

# The job holds a lock, which unlike a pid is never left over from a crash or a reboot.
is_running() { ! flock --shared --nonblock "$job/lock" true; }

job_state() {
  if is_running; then
    [[ -e $job/stopped ]] && echo stopping || echo running
  elif [[ ! -e $job/id ]]; then
    echo none
  elif [[ $(cat "$job/exit_code" 2>/dev/null) == 0 ]]; then
    echo finished
  elif [[ -e $job/stopped ]]; then
    echo stopped
  else
    case $(cat "$job/exit_code" 2>/dev/null) in
      2) echo misconfigured ;;
      3) echo diverged ;;
      75 | 143) echo preempted ;;
      130) echo stopped ;;
      *) echo failed ;;
    esac
  fi
}

start() {
  local id
  id=$(printf '%s\0' "$@" | cksum | cut -d ' ' -f 1)
  exec 9>"$job/lock"
  if ! flock --wait 2 9; then
    [[ $(cat "$job/id") == "$id" && ! -e $job/stopped ]] && echo "$HOSTNAME: already running." && return
    echo "$HOSTNAME: another job is running. Stop it first." >&2
    exit 2
  fi
  rm -f "$job"/{pid,exit_code,stopped}
  echo "$id" >"$job/id"
  # A copy in a known place answers `status` and `stop`, wherever the checkout is.
  cp "$0" "$state/host_job.sh"
  printf '\n== %s: bert-jax %s\n' "$(date)" "$*" >>"$job/log"
  setsid --fork bash "$state/host_job.sh" supervise "$(dirname "$0")/run_host.sh" "$@" \
    </dev/null >>"$job/log" 2>&1
  echo "$HOSTNAME: started."
}

supervise() {
  local code=0
  # When the machine shuts down, every process gets SIGTERM. Stay to record how the run ends.
  trap : TERM HUP
  # shellcheck disable=SC2016
  bash -c 'echo $$ >"$0" && exec bash "$@"' "$job/pid" "$@" || code=$?
  echo "$code" >"$job/exit_code"
  echo "== exit code $code"
}

end_with() {
  local second sent=
  for ((second = 0; second < STOP_SECONDS; second++)); do
    is_running || return 0
    if [[ -z $sent && -s $job/pid ]]; then
      kill "-$1" "$(cat "$job/pid")" 2>/dev/null || true
      sent=1
    fi
    sleep 1
  done
  return 1
}

case ${1:-} in
  start | supervise) "$@" ;;
  status) echo "job $HOSTNAME $(job_state) $(cat "$job/id" 2>/dev/null || echo -)" ;;
  logs) tail -n 60 "${@:2}" "$job/log" ;;
  stop)
    [[ $(job_state) == @(misconfigured|diverged) ]] || touch "$job/stopped"
    end_with TERM || end_with KILL
    echo "$HOSTNAME: $(job_state)."
    ;;
  kill) end_with KILL ;;
  *) echo "usage: $0 start ARGS... | status | logs [-f] | stop | kill" >&2 && exit 2 ;;
esac
