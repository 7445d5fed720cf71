# shellcheck shell=bash
# shellcheck disable=SC2154  # The options are set by tpu_pretrain.sh, which sources this.
# Every call to gcloud: reaching a slice's workers, and making and deleting the slice.

REMOTE_STATE=.bert_jax  # under a worker's home folder, where SSH commands start
REMOTE_CHECKOUT=$REMOTE_STATE/checkout

# Prints words so that a POSIX shell reads them back unchanged.
quoted() {
  local word quote="'\\''" words=()
  for word in "$@"; do
    [[ $word =~ ^[A-Za-z0-9_./:=,@%+-]+$ ]] || word="'${word//\'/$quote}'"
    words+=("$word")
  done
  printf '%s' "${words[*]}"
}

# Runs a command or, with --dry-run, prints it. Descriptor 3 is the script's own stdout.
run() {
  if [[ -n $dry_run ]]; then printf '%s\n' "$(quoted "$@")" >&3; else "$@" 3>&-; fi
}

tpus() { run gcloud compute tpus "$@" --zone="$zone" ${project:+--project="$project"} --quiet; }

on_workers() { tpus tpu-vm ssh "$tpu" --worker="$1" ${internal_ip:+--internal-ip} --command="$2"; }

# job_on WORKERS ACTION: host_job.sh, on workers that may never have had a job.
job_on() {
  local script=$REMOTE_STATE/host_job.sh
  on_workers "$1" "if [ -e $script ]; then bash $script $2; else echo job \$(hostname) none -; fi"
}

# copy_modules FILE TARGET: the file, and the Python modules and packages that lie beside it.
copy_modules() (
  local path
  mkdir -p "$2" && cd "$(dirname "$1")" && cp "$1" "$2" || exit
  for path in ./*.py ./*/__init__.py; do
    [[ ! -f $path ]] || find -L "${path%/__init__.py}" -type f -name '*.py'
  done | tar -chf - -T - | tar -xf - -C "$2"
)

# Packs the checkout as it is now, uncommitted edits included, and the user's own files, into ARCHIVE.
pack_checkout() {
  local folder index
  folder=$(mktemp -d)
  # shellcheck disable=SC2064  # The name must be filled in now.
  trap "rm -rf $(quoted "$folder")" EXIT
  ARCHIVE=$folder/bert_jax_checkout.tar.gz
  mkdir "$folder/own"
  for ((index = 0; index < ${#own_files[@]}; index++)); do
    copy_modules "${own_files[index]}" "$folder/own/$index"
  done
  run tar -czf "$ARCHIVE" -C "$CHECKOUT" --exclude=__pycache__ \
    bert_jax configs launch setup.cfg pyproject.toml README.md \
    requirements.txt requirements-extras.txt -C "$folder" own
}

start_on_workers() {
  local archive=${ARCHIVE##*/} start
  # A running job keeps the code that it started with.
  start="mkdir -p $REMOTE_STATE/job && if flock -s -n $REMOTE_STATE/job/lock true; then"
  start+=" rm -rf $REMOTE_CHECKOUT && mkdir $REMOTE_CHECKOUT && tar -xzf $archive -C $REMOTE_CHECKOUT;"
  start+=" fi && $(quoted env ${extras:+"BERT_JAX_EXTRAS=$extras"} bash "$REMOTE_CHECKOUT/launch/host_job.sh" start "${command[@]}")"
  tpus tpu-vm scp "$ARCHIVE" "$tpu:" --worker=all ${internal_ip:+--internal-ip} || return
  on_workers all "$start"
}

# state_of tpu-vm|queued-resources: prints the state, or MISSING. Fails if gcloud cannot tell.
# It lists, because `describe` fails alike for a missing TPU and for a lost connection.
state_of() {
  local field=state listing
  [[ $1 == tpu-vm ]] || field=state.state,state.stateInitiator
  listing=$(tpus "$1" list --format="value(name.basename(),$field)") || return
  # A request is suspended by preemption, but also when its owner deletes its node.
  awk -v name="$tpu" '$1 == name { state = ($2 ~ /^SUSPEND/ && $3 == "USER") ? "STOPPED" : $2 }
    END { print state ? state : "MISSING" }' <<<"$listing"
}

create_slice() {
  if [[ -n $queued ]]; then
    tpus queued-resources create "$tpu" --node-id="$tpu" --accelerator-type="$accelerator_type" \
      --runtime-version="$runtime_version" ${spot:+--spot} ${create_flags[@]+"${create_flags[@]}"}
  else
    tpus tpu-vm create "$tpu" --accelerator-type="$accelerator_type" \
      --version="$runtime_version" ${spot:+--spot} ${create_flags[@]+"${create_flags[@]}"}
  fi
}

delete_slice() {
  if [[ -n $queued ]]; then
    tpus queued-resources delete "$tpu" --force
  else
    tpus tpu-vm delete "$tpu"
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
