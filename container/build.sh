#!/usr/bin/env bash
# The steps of both container files, in the order in which they run.
#   download cpu-torch|base-torch   fetch the locked dependencies into /wheels
#   vllm-wheel                      build vLLM from its source archive
#   plugin-wheel                    build the plugin
#   environment                     install the dependencies and vLLM into /opt/vllm
#   plugin                          install the plugin there
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
install=$root/tools/install.sh
venv=/opt/vllm
export PYTHON=$venv/bin/python PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
export SOURCE_DATE_EPOCH=315532800 # the time of each file in a wheel, so that two builds give the same bytes
[ ! -s /run/secrets/ca ] || export PIP_CERT=/run/secrets/ca
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

pip() { "$PYTHON" -m pip --quiet "$@"; }
install_downloaded() { pip install --no-index --find-links /wheels --find-links /wheels/built --no-compile "$@"; }

# The system's packages stay visible, since that is where IBM's base keeps torch and torch_sendnn.
make_venv() { python3 -m venv --system-site-packages "$venv"; }

# A read-only root cannot cache bytecode later. Unchecked, it stays valid when a build resets file times.
compile_bytecode() {
  "$PYTHON" -W ignore - "$1" <<'PYTHON'
import compileall, py_compile, sys, sysconfig

# Some packages ship templates that do not parse, so single failures are let pass.
compileall.compile_dir(
    f"{sysconfig.get_path('purelib')}/{sys.argv[1]}", force=True, quiet=2, workers=0,
    invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
)
PYTHON
}

# The user's own build of a package, from PIP_FIND_LINKS alone: the lock has no hash for it.
take_offered_wheel() {
  "$install" entry "$1" | "$install" unhashed >"$work/offered.txt"
  pip download --no-deps --no-index --only-binary=:all: -r "$work/offered.txt" --dest /wheels 2>"$work/offered.log"
}

offered_versions() { sed -n 's/.*(from versions: \(.*\))/\1/p' "$work/offered.log"; }

is_optional() { [ "${COMPILE_ALL:-}" != 1 ] && tr -d '\r' <"$root/requirements/optional.txt" | grep -xF "$1" >/dev/null; }

step_download() {
  for pin in "VLLM_VERSION=$VLLM_VERSION" "VLLM_SHA256=$VLLM_SHA256"; do
    tr -d '\r' <"$root/requirements/pins.env" | grep -qxF "$pin" ||
      { echo "The build argument $pin differs from requirements/pins.env. Run: make sync" >&2 && return 1; }
  done
  [[ ${COMPILE_ALL:-0} == [01] ]] || { echo "COMPILE_ALL is '$COMPILE_ALL'. Give 0 or 1." >&2 && return 1; }
  make_venv
  export WITHOUT=""
  if [ "$1" = cpu-torch ]; then
    WITHOUT="fms-model-optimizer torchao" # only a card needs them, for FP8
    "$install" torch /wheels
  else
    replacement=$("$PYTHON" "$root/container/base_torch.py" choose)
    [ -z "$replacement" ] || "$install" torch /wheels "$replacement"
  fi
  offered="" compiled=()
  for package in $("$install" no-wheel); do
    if [[ " $WITHOUT " == *" $package "* ]]; then
      continue
    elif take_offered_wheel "$package"; then
      echo "Taking the wheel of $package from PIP_FIND_LINKS."
      offered+=" $package"
    elif is_optional "$package"; then
      echo "Leaving out $package, which has no wheel here (offered: $(offered_versions)). COMPILE_ALL=1 compiles it."
      WITHOUT+=" $package"
    else
      echo "Compiling $package, which has no wheel of the locked version here (offered: $(offered_versions))."
      compiled+=("$package")
    fi
  done
  mkdir -p /wheels/built
  WITHOUT="$WITHOUT $offered ${compiled[*]}" "$install" list runtime build >"$work/locked.txt"
  pip download --no-deps --require-hashes -r "$work/locked.txt" --dest /wheels
  if [ ${#compiled[@]} != 0 ]; then
    install_downloaded auditwheel patchelf
    "$root/container/compile.sh" /wheels "${compiled[@]}"
  fi
  # A wheel made here has no hash in the lock; what went into it was checked above.
  for section in runtime build; do
    "$install" list "$section" | "$install" unhashed >"/wheels/built/$section.txt"
  done
}

step_vllm-wheel() {
  # vLLM's setup.py imports torch. Only the wheel is kept, so that the layer stays small.
  install_downloaded -c /wheels/built/runtime.txt -r /wheels/built/build.txt setuptools jinja2 torch
  "$install" vllm-source "$work/source" /wheels
  "$install" vllm-wheel "$work/source" /wheels/built
  rm -rf "$venv"
  (cd /wheels && sha256sum ./*.whl built/*.whl) >/wheels/built/SHA256SUMS
}

step_plugin-wheel() {
  chmod -R a=rX,u+w "$root" # a wheel keeps its files' modes, which follow the checkout's umask
  pip wheel --no-deps --no-index --find-links /wheels --wheel-dir /plugin "$root"
}

step_environment() {
  make_venv
  mapfile -t torch < <(find /wheels -name 'torch-*.whl')
  install_downloaded --no-deps -r /wheels/built/runtime.txt /wheels/built/vllm-*.whl "${torch[@]}"
  "$venv/share/trim.sh"
  compile_bytecode .
  mkdir -p /licenses
  cp "$venv"/lib/python*/site-packages/vllm-*.dist-info/licenses/LICENSE /licenses/vllm.txt
}

step_plugin() {
  pip install --no-deps --no-index --no-compile "$venv"/share/vllm_spyre_distro-*.whl
  compile_bytecode vllm_spyre
  cp "$venv"/lib/python*/site-packages/vllm_spyre_distro-*.dist-info/licenses/LICENSE /licenses/vllm-spyre-distro.txt
}

"step_$1" "${@:2}"
