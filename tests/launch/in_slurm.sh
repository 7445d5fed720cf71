#!/usr/bin/env bash
# in_slurm.sh FOLDER COMMAND...: runs the command beside a one-machine Slurm, and waits for its jobs.
# Start it as root, in a network namespace that has only loopback.
set -euo pipefail
cd "$1" && shift
mkdir state spool
# Slurm resolves no IPv4 address while 127.0.0.1 is the only one.
ip address add 127.0.0.2/8 dev lo
# munged wants its socket where everybody may look.
secrets=$(mktemp -d) && chmod 755 "$secrets"
export SLURM_CONF=$PWD/slurm.conf
cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthInfo=socket=$secrets/socket,cred_expire=10
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES State=UP
EOF
trap 'kill $(jobs -p); rm -rf "$secrets"' EXIT
mungekey --create --keyfile="$secrets/key"
munged --foreground --force --key-file="$secrets/key" --socket="$secrets/socket" \
  --pid-file="$secrets/pid" --seed-file="$secrets/seed" >munged.log 2>&1 &
until [[ -S $secrets/socket ]]; do sleep 0.1; done
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &
timeout 60 sh -c 'until sinfo --noheader | grep -q idle; do sleep 1; done'
"$@"
timeout 500 sh -c 'while squeue --noheader | grep -q .; do sleep 1; done'
