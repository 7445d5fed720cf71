#!/usr/bin/env bash
# The batch script of slurm_pretrain.sh: slurm_job.sh MAX_TRIES RUN_HOST ARGS...
set -euo pipefail

max_tries=$1 && shift
try=$((${SLURM_RESTART_COUNT:-0} + 1)) code=0
echo "== $(date): try $try of $max_tries"

# JAX reads the tasks, their first node and each task's GPU from Slurm's variables.
export BERT_JAX_COORDINATOR=auto
# Some versions of srun do not inherit this from sbatch.
srun ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} bash "$@" || code=$?
echo "== exit code $code"

case $code in
  0 | 2 | 3 | 130) ;; # finished, bad input, diverged, interrupted
  *) ((try >= max_tries)) || scontrol requeue "$SLURM_JOB_ID" ;;
esac
exit "$code"
