#!/usr/bin/env bash
# Starts or resumes a run on a TPU, in the background.
#
#   launch/tpu_pretrain.sh [ACTION] [OPTIONS] [FLAGS OF bert-jax]
#
#   launch/tpu_pretrain.sh --config=configs/pretrain.py:base \
#     --config.data.path=gs://BUCKET/corpus --workdir=gs://BUCKET/base
#
# Actions:
#   start    the default: install if need be, then start or resume the run
#   status   each host's state
#   logs     the end of the log; with --follow, keep printing; with --worker=N, not worker 0's
#   stop     save a checkpoint and end the run
#   watch    start the run, and start it again after a preemption or a crash. Needs --tpu.
#
# Options:
#   --tpu=NAME --zone=ZONE   act on every worker of this TPU, through gcloud. Without them, on this
#                            machine alone, which suits a TPU VM with one host.
#   --project=ID             if not gcloud's default
#   --internal-ip            reach the workers by their internal addresses
#   --verb=VERB              run another verb of bert-jax than pretrain
#   --extras=NAMES           also install these extras, as in --extras=tf
#   --dry-run                print the commands and run none
#
# Options of watch, which runs outside the slice:
#   --recreate=TYPE          allow creating the TPU, and deleting it when it is preempted, as this
#                            accelerator type, such as v5litepod-16
#   --spot, --queued         create it as a spot VM, or as a queued resource, or both
#   --runtime-version=NAME   if not the usual one for the type
#   --create-flag=FLAG       one more flag for gcloud's create; may be repeated
#   --max-tries=N            give up after this many starts (20), or ten times as many refusals in a
#                            row to create the TPU
#   --poll-seconds=N         between checks (60)
set -euo pipefail
shopt -s extglob
here=$(dirname "$0")
# shellcheck source=launch/environment.sh
source "$here/environment.sh"
# shellcheck source=launch/gcloud_slice.sh
source "$here/gcloud_slice.sh"
# shellcheck source=launch/watch_slice.sh
source "$here/watch_slice.sh"
exec 3>&1

action=start verb=pretrain worker=0 max_tries=20 poll_seconds=60 create_flags=() flags=()
tpu='' zone='' project='' internal_ip='' extras='' dry_run='' follow='' config='' workdir=''
accelerator_type='' runtime_version='' spot='' queued='' imports=() own_files=()

read_arguments() {
  local argument name value
  while (($#)); do
    argument=$1 && shift
    if [[ $argument == --@(tpu|zone|project|verb|worker|recreate|config|import|workdir|config.*) && $argument != *=* ]] &&
      (($#)) && [[ $1 != --* ]]; then
      argument+="=$1" && shift
    fi
    # bert-jax spells its flags with underscores, and --dry_run must not be passed on to it.
    name=${argument%%=*}
    case $name in
      --dry_run | --dryrun) argument=--dry-run ;;
      --internal_ip | --runtime_version | --create_flag | --max_tries | --poll_seconds)
        argument=${name//_/-}${argument#"$name"}
        ;;
    esac
    value=${argument#*=}
    case $argument in
      start | status | logs | stop | watch) action=$argument ;;
      -h | --help) print_help && exit ;;
      --tpu=*) tpu=$value ;;
      --zone=*) zone=$value ;;
      --project=*) project=$value ;;
      --internal-ip) internal_ip=1 ;;
      --verb=*) verb=$value ;;
      --extras=*) extras=$value ;;
      --dry-run) dry_run=1 ;;
      --follow) follow=-f ;;
      --worker=*) worker=$value ;;
      --recreate=*) accelerator_type=${value/#v5e-/v5litepod-} ;;
      --spot) spot=1 ;;
      --queued) queued=1 ;;
      --runtime-version=*) runtime_version=$value ;;
      --create-flag=*) create_flags+=("$value") ;;
      --max-tries=*) max_tries=$value ;;
      --poll-seconds=*) poll_seconds=$value ;;
      --config=*) config=$value ;;
      --import=*) imports+=("$value") ;;
      --workdir=*) workdir=$value ;;
      # The flags of bert-jax have no hyphen in their names, so this is a misspelt option.
      --+([a-z])-*) die "there is no option ${argument%%=*}. See --help." ;;
      [a-z]*) die "there is no action $argument. Give flags as --name=value, and see --help." ;;
      *) flags+=("$argument") ;;
    esac
  done
}

check_arguments() {
  [[ -z $tpu$zone || (-n $tpu && -n $zone) ]] || die "--tpu and --zone go together."
  [[ $tpu$zone != *[!a-zA-Z0-9_-]* ]] || die "--tpu and --zone take plain names."
  [[ $max_tries == +([0-9]) ]] || die "--max-tries takes a whole number."
  [[ $poll_seconds == +([0-9])?(.+([0-9])) ]] || die "--poll-seconds takes a number."
  [[ -z $accelerator_type$spot || $action == watch ]] || die "--recreate and --spot go with watch."
  [[ $action == @(start|watch) ]] || return 0
  [[ -n $config && -n $workdir ]] || die "$action needs --config and --workdir. See --help."
  [[ $action == start || -n $tpu ]] || die "watch needs --tpu and --zone, and runs outside that TPU."
  if [[ -n $accelerator_type ]]; then
    runtime_version=${runtime_version:-$(runtime_version_for "$accelerator_type")}
    [[ $workdir == @(gs://*|/*) ]] || die "--workdir would be deleted with the TPU. Use gs://."
    [[ $workdir == gs://* ]] || say "Note: $workdir must be on storage that outlives the TPU."
  fi
  [[ -z $tpu || -n $dry_run ]] || command -v gcloud >/dev/null || die "--tpu needs gcloud."
}

# ship FILE[:VARIANT]: sets SHIPPED to the same as the workers see it. A name that is no file stays.
ship() {
  local file=${1%%:*} folder
  SHIPPED=$1
  if [[ ! -f $file ]]; then
    [[ $file != *.py ]] || die "$file does not exist."
    return 0
  fi
  folder=$(cd "$(dirname "$file")" && pwd -P)
  if [[ $folder/ == "$(cd "$CHECKOUT" && pwd -P)"/configs/* ]]; then
    SHIPPED=$REMOTE_CHECKOUT${folder#"$(cd "$CHECKOUT" && pwd -P)"}
  else
    SHIPPED=$REMOTE_CHECKOUT/own/${#own_files[@]}
    own_files+=("$folder/$(basename "$file")")
  fi
  SHIPPED+=/$(basename "$file")${1#"$file"}
}

ship_own_code() {
  local index
  ship "$config"
  config=$SHIPPED
  for ((index = 0; index < ${#imports[@]}; index++)); do
    ship "${imports[index]}"
    imports[index]=$SHIPPED
  done
}

on_this_host() {
  case $action in
    start) run env ${extras:+"BERT_JAX_EXTRAS=$extras"} bash "$here/host_job.sh" start "${command[@]}" ;;
    logs) run bash "$here/host_job.sh" logs ${follow:+"$follow"} ;;
    *) run bash "$here/host_job.sh" "$action" ;;
  esac
}

on_slice() {
  # `watch` sees this even if the slice is down when the run is stopped.
  stop_marker=${BERT_JAX_HOME:-$HOME/.bert_jax}/stopped/$tpu.$zone
  if [[ $action == @(start|watch) ]]; then
    run rm -f "$stop_marker"
    pack_checkout
  fi
  case $action in
    start) start_on_workers ;;
    status) job_on all status ;;
    logs) job_on "$worker" "logs $follow" ;;
    stop)
      run mkdir -p "${stop_marker%/*}"
      run touch "$stop_marker"
      job_on all stop
      ;;
    watch) if [[ -n $dry_run ]]; then describe_watch; else watch_run; fi ;;
  esac
}

describe_watch() {
  echo "# Every $poll_seconds s:"
  slice_state >/dev/null
  [[ -z $queued ]] || state_of tpu-vm >/dev/null
  job_on all status
  if [[ -n $accelerator_type ]]; then
    echo "# If the TPU was preempted:"
    delete_slice
    echo "# Then, or if it does not exist at first:"
    create_slice
  fi
  echo "# If the run is not going, and was not stopped, diverged or misconfigured:"
  start_on_workers
}

read_arguments "$@"
check_arguments
[[ -z $tpu || -z $config ]] || ship_own_code
command=("$verb" "--config=$config" "--workdir=$workdir" ${imports[@]+"${imports[@]/#/--import=}"})
command+=(${flags[@]+"${flags[@]}"})
if [[ -n $tpu ]]; then on_slice; else on_this_host; fi
if [[ $action == start && -z $dry_run ]]; then
  say "See that it gets going: $0 logs --follow${tpu:+ --tpu=$tpu --zone=$zone}${project:+ --project=$project}"
fi
