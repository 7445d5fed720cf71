#!/usr/bin/env bash
# Starts or resumes a run on the GPUs of a Slurm cluster, with a task for each GPU.
#
#   launch/slurm_pretrain.sh --nodes=2 --gpus-per-node=8 --time=24:00:00 \
#     --config=pretrain:base --config.data.path=/shared/corpus --workdir=/shared/base
#
# It installs, checks the run, and submits it. Shortly before the time limit the run saves and is
# requeued, as it is after a crash. Bad input, divergence and scancel end it. The nodes count
# against your allocation only while the job runs. They must see this checkout and folder.
# Every start runs the code as it is now, from a copy in .bert-jax-code/ in this folder.
#
# Options:
#   --nodes=N                (1)
#   --gpus-per-node=N        (1). With JAX_PLATFORMS=cpu, as many tasks without a GPU.
#   --time=LIMIT             of one start, as sbatch takes it (12:00:00)
#   --save-seconds=N         how long before that limit to save (300)
#   --max-tries=N            give up after this many starts (20), which caps the hours
#   --sbatch-flag=FLAG       one more flag for sbatch, as in --sbatch-flag=--partition=gpu
#   --verb=VERB              run another verb of bert-jax than pretrain
#   --extras=NAMES           also install these extras, as in --extras=tf
#   --no-check               do not check the config and its paths first
#   --dry-run                print the command and submit nothing
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=launch/environment.sh
source "$here/environment.sh"
# shellcheck source=launch/arguments.sh
source "$here/arguments.sh"
# shellcheck source=launch/shipping.sh
source "$here/shipping.sh"

VALUED='nodes|gpus-per-node|time|save-seconds'
nodes=1 gpus_per_node=1 time=12:00:00 save_seconds=300 sbatch_flags=()

read_option() {
  case $1 in
    --nodes=*) nodes=$2 ;;
    --gpus-per-node=*) gpus_per_node=$2 ;;
    --time=*) time=$2 ;;
    --save-seconds=*) save_seconds=$2 ;;
    --sbatch-flag=*) sbatch_flags+=("$2") ;;
    *) return 1 ;;
  esac
}

# A job may start days after it was submitted, and again after each requeue.
copy_code() {
  local index folder entry
  mkdir -p "$REMOTE_CHECKOUT"
  pack_checkout "$REMOTE_CHECKOUT"
  tar -xzf "$ARCHIVE" -C "$REMOTE_CHECKOUT" && rm "$ARCHIVE"
  ln -s ../configs "$REMOTE_CHECKOUT/bert_jax/configs" # Hides the installed bert_jax.configs.
  # The user's code may open the other files beside it, so link to those.
  for ((index = 0; index < ${#own_files[@]}; index++)); do
    folder=$REMOTE_CHECKOUT/own/$index
    for entry in "$(dirname "${own_files[index]}")"/!(__pycache__); do
      [[ -e $folder/${entry##*/} ]] || ln -s "$entry" "$folder"
      [[ ! -f $entry/__init__.py ]] || cp -rsn "$entry" "$folder" 2>/dev/null || true
    done
  done
}

read_arguments "$@"
require_a_run
require_whole_numbers nodes gpus_per_node save_seconds
[[ -n $dry_run ]] || command -v sbatch >/dev/null || die "this needs sbatch."

accelerator=cuda gpu_flags=(--gpus-per-node="$gpus_per_node")
[[ ${JAX_PLATFORMS:-} != cpu ]] || accelerator='' gpu_flags=()
# Installed now, because compute nodes often cannot reach a package index.
wanted=$accelerator${extras:+,$extras}
[[ -n $dry_run ]] || use_environment "$CHECKOUT/.venv-slurm" "${wanted#,}"
check_run all
REMOTE_CHECKOUT=$PWD/.bert-jax-code/$(date +%Y%m%d-%H%M%S)-$$
ship_own_code
[[ -n $dry_run ]] || copy_code
build_command

export BERT_JAX_PYTHON=${PYTHON:-}
# Without B:, the signal goes to the tasks and not to the batch script.
run sbatch --job-name=bert-jax --nodes="$nodes" --ntasks-per-node="$gpus_per_node" \
  ${gpu_flags[@]+"${gpu_flags[@]}"} --time="$time" --signal="TERM@$save_seconds" --requeue \
  --export=ALL --output=bert-jax-%j.log --open-mode=append ${sbatch_flags[@]+"${sbatch_flags[@]}"} \
  "$CHECKOUT/launch/slurm_job.sh" "$max_tries" "$REMOTE_CHECKOUT/launch/run_host.sh" "${command[@]}"
[[ -n $dry_run ]] || say "The log is bert-jax-JOB.log. The job holds its nodes until it ends or is cancelled."
