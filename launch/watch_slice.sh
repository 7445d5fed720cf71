# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154  # The variables are shared with tpu_pretrain.sh, which sources this.
# Keeping a run going on a slice that may be preempted.

# Polls for which gcloud may fail, or some workers be down, before that is acted on.
PATIENCE=10

watch_run() {
  local found slice health previous='' id
  id=$(printf '%s\0' "${command[@]}" | cksum | cut -d ' ' -f 1)
  tries=0 refusals=0 doubts=0 last_states='' may_create=1 is_counted='' is_ours='' is_warned=''
  while [[ ! -e $stop_marker ]]; do
    found=$(slice_state) || found=unlisted
    [[ $found == "$previous" ]] || say "$(date +%T) $tpu is $found."
    previous=$found
    read -r slice health <<<"$found"
    [[ $slice == @(MISSING|unlisted) ]] || may_create=''
    end_if_out_of_hours "$slice"
    case $slice in
      READY)
        [[ -z $delete_when_over || -n $is_ours$is_warned ]] ||
          { is_warned=1 && say "Note: this watch did not make $tpu, so it will not delete it."; }
        tend_job "$id" "$health"
        ;;
      PREEMPTED | TERMINATED | SUSPENDED | FAILED | UNKNOWN) replace_slice "$slice" ;; # UNKNOWN: its repair failed.
      MISSING)
        # Preemption leaves a trace. A slice that is simply gone was deleted on purpose.
        is_ours=''
        [[ -n $accelerator_type && -n $may_create ]] || give_up 1 "$tpu does not exist in $zone."
        make_slice
        ;;
      STOPPED) is_ours='' && give_up 130 "$tpu was stopped." ;;
      unlisted) doubt || give_up 1 "gcloud cannot tell the state of $tpu." ;;
      *) doubts=0 ;; # On its way to one of the above.
    esac
    sleep "$poll_seconds"
  done
  # `stop` may still be waiting for the save.
  [[ -z $delete_when_over || $(slice_state || echo READY) != READY* ]] || stop_job
  give_up 130 "The run was stopped."
}

end_if_out_of_hours() {
  [[ -n $max_hours ]] && awk "BEGIN { exit !($SECONDS >= $max_hours * 3600) }" || return 0
  [[ $1 != READY ]] || stop_job
  give_up 75 "The $max_hours hours are over, so the run was stopped. $(how_to_resume)"
}

stop_job() {
  doubts=0
  until job_on all stop >&2; do
    doubt || give_up 1 "The workers could not be told to stop. The last checkpoint is an earlier one."
    sleep "$poll_seconds"
  done
}

replace_slice() {
  [[ -n $accelerator_type ]] || give_up 75 "$tpu is $1, and --recreate was not given."
  count_try
  doubts=0
  if delete_slice; then is_counted=1 && make_slice; fi
}

# Capacity is often short right after a preemption, so refusals have a larger bound of their own.
make_slice() {
  if create_slice; then
    may_create='' refusals=0 is_ours=1
  else
    may_create=1
    ((++refusals < 10 * max_tries)) || give_up 1 "Giving up: $tpu could not be created."
  fi
}

slice_state() {
  local request
  if [[ -n $queued ]]; then
    request=$(state_of queued-resources) || return
    [[ $request == ACTIVE ]] || { echo "$request" && return; }
    # The request's state lags behind that of its node, and is the one to wait for.
    state_of tpu-vm | sed 's/MISSING/SUSPENDING/'
  else
    state_of tpu-vm
  fi
}

tend_job() {
  local id=$1 health=$2 report states complete=1
  report=$(job_on all status 2>/dev/null) || complete=''
  # What an earlier command left behind says nothing about this run.
  states=$(awk -v id="$id" '$1 == "job" {
    print ($4 == id) ? $3 : ($3 == "running" || $3 == "stopping") ? "busy" : "none"
  }' <<<"$report" | sort -u | xargs)
  [[ $states == "$last_states" ]] || say "$(date +%T) The workers report: ${states:-nothing}."
  last_states=$states
  case $states in
    *busy*) is_ours='' && give_up 2 "Another job is running on $tpu." ;;
    *stopping*) return 0 ;; # It is saving.
    *stopped*) give_up 130 "The run was stopped. $(how_to_resume)" ;;
    *diverged*) end_job 3 "The run diverged." ;;
    *misconfigured*) end_job 2 "The run is misconfigured." ;;
  esac
  if [[ -z $complete && -n $health && -n $accelerator_type ]]; then
    # Health alone deletes nothing: a slice whose workers all answer is left to work.
    doubt || replace_slice "$health"
  elif [[ -z $complete || -z $states ]]; then
    doubt || { count_try && doubts=0; }
  elif [[ $states == finished ]]; then
    give_up 0 "The run is finished."
  elif [[ $states == running || ($verb == prepare && $states == *running*) ]]; then
    doubts=0 # The hosts of `prepare` end one by one.
  elif [[ $states == *running* ]]; then
    # The rest should follow a worker that is down. If they hang, end them.
    doubt || job_on all kill || true
  elif [[ ! -e $stop_marker ]]; then
    [[ -n $is_counted ]] || count_try # Remaking a slice and starting on it are one try.
    doubts=0 is_counted=''
    start_on_workers || say "The start failed."
  fi
}

doubt() { ((++doubts <= PATIENCE)); }

count_try() {
  if ((++tries > max_tries)); then
    job_on 0 logs >&2 || true
    give_up 1 "Giving up after $max_tries tries."
  fi
  say "$(date +%T) Try $tries of $max_tries."
}

end_job() {
  job_on all kill >&2 || true
  job_on 0 logs >&2 || true
  give_up "$1" "$2 Mend that first. $(how_to_resume)"
}

how_to_resume() {
  if [[ -n $delete_when_over && -n $is_ours ]]; then
    echo "The same command makes a new TPU and resumes the run."
  else
    echo "Resume the run with \`start\`, then watch it again."
  fi
}

give_up() {
  say "$2"
  if [[ -n $delete_when_over && -n $is_ours ]] && delete_slice; then is_deleted=1; fi
  exit "$1"
}
