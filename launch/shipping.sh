# shellcheck shell=bash
# shellcheck disable=SC2154  # The launchers that source this set REMOTE_CHECKOUT and the options.
# The code that workers get: the checkout as it is now, and the user's own files.

own_files=()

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

# Rewrites `config` and `imports` as the workers see them.
ship_own_code() {
  local index
  ship "$config"
  config=$SHIPPED
  for ((index = 0; index < ${#imports[@]}; index++)); do
    ship "${imports[index]}"
    imports[index]=$SHIPPED
  done
}

# copy_modules FILE TARGET: the file, and the Python modules and packages that lie beside it.
copy_modules() (
  local path
  mkdir -p "$2" && cd "$(dirname "$1")" && cp "$1" "$2" || exit
  for path in ./*.py ./*/__init__.py; do
    [[ ! -f $path ]] || find -L "${path%/__init__.py}" -type f -name '*.py'
  done | tar -chf - -T - | tar -xf - -C "$2"
)

# pack_checkout FOLDER: sets ARCHIVE to a new file there. Uncommitted edits are included.
pack_checkout() {
  local index
  ARCHIVE=$1/bert_jax_checkout.tar.gz
  mkdir "$1/own"
  for ((index = 0; index < ${#own_files[@]}; index++)); do
    copy_modules "${own_files[index]}" "$1/own/$index"
  done
  run tar -czf "$ARCHIVE" -C "$CHECKOUT" --exclude=__pycache__ \
    bert_jax configs launch setup.cfg pyproject.toml README.md \
    requirements.txt requirements-extras.txt -C "$1" own
}
