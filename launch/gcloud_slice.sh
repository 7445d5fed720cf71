# shellcheck shell=bash
# shellcheck disable=SC2153,SC2154  # The options are set by tpu_pretrain.sh, which sources this.
# Every call to gcloud: reaching a slice's workers, and making and deleting the slice.

REMOTE_STATE=.bert_jax  # under a worker's home folder, where SSH commands start
REMOTE_CHECKOUT=$REMOTE_STATE/checkout

SSH_KEY=$HOME/.ssh/google_compute_engine
# Without these, SSH waits up to two hours for a dead worker. gcloud itself tries ten times.
SSH_OPTIONS=(-oConnectTimeout=10 -oServerAliveInterval=15 -oServerAliveCountMax=4)

# tpus ARGUMENTS, on the release track in `track`. Some flags are only on alpha.
tpus() {
  run gcloud ${track:+"$track"} compute tpus "$@" --zone="$zone" ${project:+--project="$project"} --quiet
}

# reach ssh|scp ARGUMENTS
reach() {
  track=${iap:+alpha} tpus tpu-vm "$@" "${SSH_OPTIONS[@]/#/--$1-flag=}" \
    ${internal_ip:+--internal-ip} ${iap:+--tunnel-through-iap}
}

on_workers() { reach ssh "$tpu" --worker="$1" --command="$2"; }

# gcloud's scp refuses several workers if an agent has keys but not gcloud's, needed or not.
check_ssh_key() {
  local held status=0
  if [[ ! -e $SSH_KEY ]] || ssh-keygen -y -P '' -f "$SSH_KEY" >/dev/null 2>&1; then
    unset SSH_AUTH_SOCK # The key has no passphrase, or gcloud will make one that has none.
    return 0
  fi
  held=$(ssh-add -l 2>/dev/null) || status=$?
  [[ $held != *"$(ssh-keygen -lf "$SSH_KEY" | cut -d ' ' -f 2)"* ]] || return 0
  # Without an agent SSH asks for the passphrase, which only a person can give.
  [[ $status != 0 && $action != watch ]] || die "$SSH_KEY has a passphrase. Run: ssh-add $SSH_KEY"
}

# job_on WORKERS ACTION: host_job.sh, on workers that may never have had a job.
job_on() {
  local script=$REMOTE_STATE/host_job.sh
  on_workers "$1" "if [ -e $script ]; then bash $script $2; else echo job \$(hostname) none -; fi"
}

start_on_workers() {
  local archive=${ARCHIVE##*/} start
  # A running job keeps the code that it started with.
  start="mkdir -p $REMOTE_STATE/job && if flock -s -n $REMOTE_STATE/job/lock true; then"
  start+=" rm -rf $REMOTE_CHECKOUT && mkdir $REMOTE_CHECKOUT && tar -xzf $archive -C $REMOTE_CHECKOUT;"
  start+=" fi && $(quoted env ${extras:+"BERT_JAX_EXTRAS=$extras"} bash "$REMOTE_CHECKOUT/launch/host_job.sh" start "${command[@]}")"
  reach scp "$ARCHIVE" "$tpu:" --worker=all || return
  on_workers all "$start"
}

# state_of tpu-vm|queued-resources: prints the state, or MISSING, and a node's health if it is bad.
# Fails if gcloud cannot tell. It lists, because `describe` fails alike for a missing TPU.
state_of() {
  local field=state,health listing
  [[ $1 == tpu-vm ]] || field=state.state,state.stateInitiator
  listing=$(tpus "$1" list --format="value(name.basename(),$field)") || return
  # A request is suspended by preemption, but also when its owner deletes its node.
  awk -v name="$tpu" '$1 == name { state = ($2 ~ /^SUSPEND/ && $3 == "USER") ? "STOPPED" : $2 }
    $1 == name && $3 ~ /^(TIMEOUT|UNHEALTHY)/ { health = " " $3 }
    END { print (state ? state : "MISSING") health }' <<<"$listing"
}

# Only a TPU with autocheckpoint gets SIGTERM, and five minutes to save, before maintenance.
create_slice() {
  local track=${autocheckpoint:+alpha} common=(--accelerator-type="$accelerator_type")
  common+=(${spot:+--spot} ${autocheckpoint:+--autocheckpoint-enabled})
  common+=(${create_flags[@]+"${create_flags[@]}"})
  if [[ -n $queued ]]; then
    tpus queued-resources create "$tpu" --node-id="$tpu" --runtime-version="$runtime_version" "${common[@]}"
  else
    tpus tpu-vm create "$tpu" --version="$runtime_version" "${common[@]}"
  fi
}

delete_slice() {
  if [[ -n $queued ]]; then
    tpus queued-resources delete "$tpu" --force
  else
    tpus tpu-vm delete "$tpu"
  fi
}

# Creating needs gcloud's alpha commands, which some installations lack.
check_autocheckpoint() {
  [[ -n $accelerator_type && -n $autocheckpoint ]] || return 0
  gcloud alpha compute tpus --help --quiet >/dev/null 2>&1 && return 0
  say "Note: without gcloud's alpha component there is no autocheckpoint, so maintenance will end the run unsaved."
  autocheckpoint=''
}

say_what_is_billed() {
  if [[ -n $is_deleted ]]; then
    say "$tpu was deleted, and is no longer billed."
  else
    say "If $tpu exists, it is billed until you run: $(dry_run=1 delete_slice 3>&1 | sed 's/ --quiet$//')"
  fi
}

runtime_version_for() {
  case $1 in
    v3-* | v4-*) echo tpu-ubuntu2204-base ;;
    v5litepod-*) echo v2-alpha-tpuv5-lite ;;
    v5p-*) echo v2-alpha-tpuv5 ;;
    v6e-*) echo v2-alpha-tpuv6e ;;
    *) die "--recreate=$1 is not a known kind of TPU. Give its --runtime-version too." ;;
  esac
}
