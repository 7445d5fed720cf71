#!/usr/bin/env bash
# Starts or resumes a run on a TPU, in the background.
#
#   launch/tpu_pretrain.sh [ACTION] [OPTIONS] [FLAGS OF bert-jax]
#
#   launch/tpu_pretrain.sh --config=configs/pretrain.py:base \
#     --config.data.path=gs://BUCKET/corpus --workdir=gs://BUCKET/base
#
# The config and its paths are checked on this machine first. A TPU is billed for as long as it
# exists. `watch` deletes a TPU that it made when the run ends. One that you made is yours to delete.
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
#   --tunnel-through-iap     reach them through Identity-Aware Proxy
#   --verb=VERB              run another verb of bert-jax than pretrain
#   --extras=NAMES           also install these extras, as in --extras=tf
#   --no-check               do not check the config and its paths first
#   --dry-run                print the commands and run none
#
# Options of watch, which runs outside the slice:
#   --recreate=TYPE          allow creating the TPU, and deleting it when it is preempted, as this
#                            accelerator type, such as v5litepod-16
#   --spot, --queued         create it as a spot VM, or as a queued resource, or both
#   --runtime-version=NAME   if not the usual one for the type
#   --create-flag=FLAG       one more flag for gcloud's create; may be repeated
#   --no-autocheckpoint      create it without asking for time to save before maintenance
#   --keep-when-over         when the run ends, keep a TPU that this watch made
#   --delete-when-over       delete it, which is the default if the workdir is on gs://
#   --max-hours=N            save and stop the run after this many hours of watching
#   --max-tries=N            give up after this many starts (20), or ten times as many refusals in a
#                            row to create the TPU
#   --poll-seconds=N         between checks (60)
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=launch/environment.sh
source "$here/environment.sh"
# shellcheck source=launch/arguments.sh
source "$here/arguments.sh"
# shellcheck source=launch/shipping.sh
source "$here/shipping.sh"
# shellcheck source=launch/gcloud_slice.sh
source "$here/gcloud_slice.sh"
# shellcheck source=launch/watch_slice.sh
source "$here/watch_slice.sh"

VALUED='tpu|zone|project|worker|recreate|runtime-version|max-hours|poll-seconds'
action=start worker=0 poll_seconds=60 create_flags=() autocheckpoint=1
tpu='' zone='' project='' internal_ip='' iap='' follow='' track=''
accelerator_type='' runtime_version='' spot='' queued='' delete_when_over='' keep_when_over='' max_hours=''
is_deleted=''

read_option() {
  case $1 in
    start | status | logs | stop | watch) action=$1 ;;
    --tpu=*) tpu=$2 ;;
    --zone=*) zone=$2 ;;
    --project=*) project=$2 ;;
    --internal-ip) internal_ip=1 ;;
    --tunnel-through-iap) iap=1 ;;
    --follow) follow=-f ;;
    --worker=*) worker=$2 ;;
    --recreate=*) accelerator_type=${2/#v5e-/v5litepod-} ;;
    --spot) spot=1 ;;
    --queued) queued=1 ;;
    --runtime-version=*) runtime_version=$2 ;;
    --create-flag=*) create_flags+=("$2") ;;
    --no-autocheckpoint) autocheckpoint='' ;;
    --delete-when-over) delete_when_over=1 ;;
    --keep-when-over) keep_when_over=1 ;;
    --max-hours=*) max_hours=$2 ;;
    --poll-seconds=*) poll_seconds=$2 ;;
    *) return 1 ;;
  esac
}

check_arguments() {
  [[ -z $tpu$zone || (-n $tpu && -n $zone) ]] || die "--tpu and --zone go together."
  [[ $tpu$zone != *[!a-zA-Z0-9_-]* ]] || die "--tpu and --zone take plain names."
  require_numbers poll_seconds max_hours
  [[ -z $accelerator_type$spot$max_hours || $action == watch ]] ||
    die "--recreate, --spot and --max-hours go with watch."
  [[ -z $delete_when_over || -z $keep_when_over ]] || die "give --delete-when-over or --keep-when-over."
  [[ -z $delete_when_over || -n $accelerator_type ]] || die "--delete-when-over goes with --recreate."
  [[ $action == @(start|watch) ]] || return 0
  require_a_run
  [[ $action == start || -n $tpu ]] || die "watch needs --tpu and --zone, and runs outside that TPU."
  [[ -z $accelerator_type ]] || runtime_version=${runtime_version:-$(runtime_version_for "$accelerator_type")}
  [[ -z $tpu ]] || check_workdir_outlives_tpu
  # Only a bucket is certain to outlive the TPU.
  [[ -z $accelerator_type || $workdir != gs://* || -n $keep_when_over ]] || delete_when_over=1
  [[ -z $tpu || -n $dry_run ]] || command -v gcloud >/dev/null || die "--tpu needs gcloud."
}

check_workdir_outlives_tpu() {
  [[ $workdir != gs://* ]] || return 0
  if [[ -n $accelerator_type ]]; then
    [[ $workdir == /* && (-z $delete_when_over || -n $no_check) ]] ||
      die "--workdir would be deleted with the TPU. Use gs://."
    # Anything else must be a file system that this machine shares with the workers.
    [[ -n $no_check || ($workdir != /@(home|root|Users|var)/* && $(dirname "$workdir") != /tmp &&
      -d $(dirname "$workdir")) ]] ||
      die "--workdir would be on the workers' own disks, and deleted with the TPU." \
        "Use gs://, or add --no-check if they mount it."
  fi
  say "Note: $workdir must be on storage that all workers share, and that outlives the TPU."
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
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"; [[ -n $dry_run ]] || say_what_is_billed' EXIT
  if [[ $action == @(start|watch) ]]; then
    [[ -n $dry_run ]] || { check_ssh_key && check_autocheckpoint; }
    run rm -f "$stop_marker"
    pack_checkout "$scratch"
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
  [[ -z $delete_when_over ]] || { echo "# When the run is over:" && delete_slice; }
}

read_arguments "$@"
check_arguments
if [[ $action == @(start|watch) ]]; then
  # A slice that exists may have files that this machine has not. A new one has none.
  if [[ -n $tpu && -z $accelerator_type ]]; then check_run buckets; else check_run all; fi
  # A local path may be on a shared file system, but only if the workdir is on one too.
  [[ $workdir == gs://* ]] && unseen='*"*' || unseen="*\"@($HOME|$PWD)/*"
  # shellcheck disable=SC2053  # It is a pattern.
  [[ -z $accelerator_type || $checked != $unseen ]] ||
    die "a new TPU cannot see $checked. Copy that to gs://, or add --no-check if it is shared."
  [[ -z $tpu ]] || ship_own_code
fi
build_command
if [[ -n $tpu ]]; then on_slice; else on_this_host; fi
if [[ $action == start && -z $dry_run ]]; then
  say "See that it gets going: $0 logs --follow${tpu:+ --tpu=$tpu --zone=$zone}${project:+ --project=$project}"
  [[ -n $tpu ]] || say "A rented machine is billed until you delete it, also after the run."
fi
