#!/usr/bin/env bash
# Starts or resumes a run on the TPUs of a GKE cluster, as a JobSet.
#
#   launch/gke_pretrain.sh --name=base --chip=v5e --topology=4x4 --image=REGISTRY/bert-jax \
#     --config=pretrain:base --config.data.path=gs://BUCKET/corpus --workdir=gs://BUCKET/base
#
# It checks the run, builds and pushes an image of the checkout and your own code, and gives the
# JobSet to kubectl's current cluster. A preemption or a crash restarts the run. Bad input and
# divergence do not. A node pool is billed for as long as it has nodes, with or without a run.
#
# Options:
#   --name=NAME              of the JobSet (bert-jax)
#   --chip=CHIP              v3, v4, v5e, v5p, v6e or 7x
#   --topology=SHAPE         of a slice, as the node pool has it: 4x4, or 2x2x4
#   --slices=N               how many such slices (1)
#   --chips-per-host=N       if not 4, as on a ct5lp-hightpu-8t
#   --image=REPOSITORY       where to push the image, without a tag
#   --service-account=NAME   the Kubernetes account that may use the bucket
#   --spot                   run on spot nodes
#   --max-tries=N            give up after this many starts (20)
#   --max-hours=N            save and give up when one start has lasted this long
#   --verb=VERB              run another verb of bert-jax than pretrain
#   --extras=NAMES           also install these extras, as in --extras=tf
#   --no-check               do not check the config and its paths on this machine first
#   --build-only             push the image and print the JobSet, for you to edit and create
#   --dry-run                print the JobSet, and neither build nor start anything
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=launch/environment.sh
source "$here/environment.sh"
# shellcheck source=launch/arguments.sh
source "$here/arguments.sh"
# shellcheck source=launch/shipping.sh
source "$here/shipping.sh"

REMOTE_CHECKOUT=/bert_jax
VALUED='name|chip|topology|slices|chips-per-host|image|service-account|max-hours'
jobset=bert-jax chip='' topology='' slices=1 chips_per_host=4 image='' service_account='' spot=''
max_hours='' build_only=''

read_option() {
  case $1 in
    --name=*) jobset=$2 ;;
    --chip=*) chip=$2 ;;
    --topology=*) topology=$2 ;;
    --slices=*) slices=$2 ;;
    --chips-per-host=*) chips_per_host=$2 ;;
    --image=*) image=$2 ;;
    --service-account=*) service_account=$2 ;;
    --spot) spot=1 ;;
    --build-only) build_only=1 ;;
    --max-hours=*) max_hours=$2 ;;
    *) return 1 ;;
  esac
}

check_arguments() {
  require_a_run
  [[ -n $chip && -n $topology && -n $image ]] || die "give --chip, --topology and --image. See --help."
  [[ $workdir == gs://* ]] || die "--workdir would be deleted with the pod. Use gs://."
  [[ ${image##*/} != *[:@]* ]] || die "--image takes no tag: each launch pushes a new one."
  require_whole_numbers slices chips_per_host
  require_numbers max_hours
  [[ -n $dry_run ]] || { command -v docker && command -v kubectl; } >/dev/null ||
    die "this needs docker and kubectl."
}

print_jobset() {
  "${PYTHON:-python3}" "$here/jobset.py" --name="$jobset" --chip="$chip" --topology="$topology" \
    --slices="$slices" --chips-per-host="$chips_per_host" --image="$image" \
    --service-account="$service_account" --max-tries="$max_tries" ${spot:+--spot} \
    ${max_hours:+"--max-hours=$max_hours"} -- "$REMOTE_CHECKOUT/launch/run_host.sh" "${command[@]}"
}

read_arguments "$@"
check_arguments
check_run all
[[ $checked != *'"'* ]] || die "a pod cannot see $checked. Copy that to gs://."
ship_own_code
build_command
image+=:$(date -u +%Y%m%d-%H%M%S)
manifest=$(print_jobset)
[[ -z $dry_run ]] || { printf '%s\n' "$manifest" && exit; }

[[ -n $build_only ]] || kubectl create --dry-run=server -f - <<<"$manifest" >/dev/null ||
  die "the cluster refuses the JobSet. If one of that name is over: kubectl delete jobset $jobset"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pack_checkout "$scratch"
docker build --platform=linux/amd64 --build-arg="EXTRAS=$extras" \
  --file=launch/Dockerfile --tag="$image" - <"$ARCHIVE" >&2
docker push "$image" >&2
[[ -z $build_only ]] || { printf '%s\n' "$manifest" && exit; }
kubectl create -f - <<<"$manifest"
say "Follow it: kubectl logs --follow jobs/$jobset-slice-0"
say "Save and stop it: kubectl delete jobset $jobset"
say "The node pool is billed for as long as it has nodes, also after the run."
