# shellcheck shell=bash
# Sourced by the other scripts: a Python environment with the locked versions, made once.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PYTHON_VERSION=3.11
UV_VERSION=0.13.15

say() { printf '%s\n' "$*" >&2; }
die() { say "$(basename "$0"): $*"; exit 2; }
# A script's opening comment is its help.
print_help() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# Prints cuda, tpu or cpu. The first two are also the names of extras.
find_accelerator() {
  if [[ -n ${JAX_PLATFORMS:-} ]]; then
    sed 's/,.*//; s/^gpu$/cuda/' <<<"$JAX_PLATFORMS"
  elif nvidia-smi -L >/dev/null 2>&1; then
    echo cuda
  elif compgen -G '/dev/accel[0-9]*' >/dev/null || compgen -G '/dev/vfio/[0-9]*' >/dev/null; then
    echo tpu
  else
    echo cpu
  fi
}

# with_accelerator EXTRAS: prints them, with the one for this machine's accelerator.
with_accelerator() {
  case $(find_accelerator) in
    cuda | tpu) echo "$(find_accelerator)${1:+,$1}" ;;
    *) echo "$1" ;;
  esac
}

# use_environment FOLDER EXTRAS: sets PYTHON. BERT_JAX_PYTHON names a ready one to use instead.
use_environment() {
  local folder=$1 extras=$2 stamp
  PYTHON=${BERT_JAX_PYTHON:-$folder/bin/python}
  [[ -z ${BERT_JAX_PYTHON:-} ]] || return 0
  stamp="$CHECKOUT $extras $(cat "$CHECKOUT"/{setup.cfg,requirements*.txt} | cksum)"
  mkdir -p "$folder"
  {
    ! command -v flock >/dev/null || flock 8 # Hosts may share a home folder.
    if [[ ! -x $PYTHON || $(cat "$folder/bert_jax.stamp" 2>/dev/null) != "$stamp" ]]; then
      say "Installing into $folder."
      install_environment "$folder" "$extras"
      echo "$stamp" >"$folder/bert_jax.stamp"
    fi
  } 8>"$folder/bert_jax.lock"
}

install_environment() (
  local folder=$1 extras=$2
  # Never 2, which would mark the run as misconfigured: the network may be back for the next try.
  trap '(($? == 0)) || exit 1' EXIT
  cd "$CHECKOUT" || exit
  install_into "$folder" --constraint requirements.txt --constraint requirements-extras.txt \
    --editable ".${extras:+[$extras]}"
)

# install_into FOLDER ARGUMENTS OF uv pip install
install_into() {
  local folder=$1 uv
  uv=$(find_uv)
  # uv does not read pip's settings.
  [[ -z ${PIP_INDEX_URL:-} ]] || export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$PIP_INDEX_URL}
  [[ -z ${PIP_FIND_LINKS:-} ]] || export UV_FIND_LINKS=${UV_FIND_LINKS:-${PIP_FIND_LINKS// /,}}
  # It fetches that Python if the machine lacks it, as the stock TPU images do.
  [[ -x $folder/bin/python ]] || "$uv" venv --quiet --seed --allow-existing --python "$PYTHON_VERSION" "$folder"
  "$uv" pip install --quiet --compile-bytecode --python "$folder/bin/python" "${@:2}"
}

find_uv() {
  local home=${XDG_CACHE_HOME:-$HOME/.cache}/bert_jax/uv-$UV_VERSION
  command -v uv && return
  if [[ ! -x $home/bin/uv ]]; then
    python3 -m pip install --quiet --upgrade --target "$home" "uv==$UV_VERSION" >&2 ||
      die "installing needs uv, or python3 with pip (on Debian and Ubuntu: apt install python3-pip)."
  fi
  echo "$home/bin/uv"
}
