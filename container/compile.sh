#!/usr/bin/env bash
# Make wheels of locked packages from their hash-checked sources: compile.sh FOLDER PACKAGE...
# It runs in the environment of $PYTHON, which has auditwheel and patchelf.
set -euo pipefail
install=$(dirname "${BASH_SOURCE[0]}")/../tools/install.sh
wheels=$1
cores=$(nproc)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
PATH=$(dirname "$PYTHON"):$PATH

install_compilers() {
  command -v c++ >/dev/null && command -v cargo >/dev/null && return # BUILD_IMAGE is made for this
  headers=$("$PYTHON" -c 'import sysconfig; print(f"python{sysconfig.get_python_version()}-devel")')
  "$(command -v dnf || echo microdnf)" install -y \
    gcc-c++ cargo make cmake git-core "$headers" libjpeg-turbo-devel zlib-devel openssl-devel
}

# pip would compile the newest version to build against. Pinned, it takes the wheel that was offered or just made.
build_against() {
  "$install" entry "$1" | "$install" unhashed >"$work/pin.txt"
  export PIP_CONSTRAINT=$work/pin.txt PIP_BUILD_CONSTRAINT=$work/pin.txt # before and since pip 25.3
}

compile() (
  case $1 in
    grpcio) # Its own BoringSSL refuses Power and Z. Debug information would be most of the wheel.
      export GRPC_PYTHON_BUILD_SYSTEM_OPENSSL=1 CPPFLAGS=-g0 ;;
    meteorjson) # It asks for Rust 1.95, for one hint to the optimizer. UBI 9.8 has 1.92, with that hint behind a flag.
      export MATURIN_PEP517_ARGS=--ignore-rust-version RUSTC_BOOTSTRAP=1 RUSTFLAGS='-Zcrate-attr=feature(cold_path)' ;;
    opencv-python-headless) # It only resizes images here. vLLM imports `videoio`, and the type stubs need `features`.
      export CMAKE_ARGS='-DBUILD_LIST=features,videoio,python3 -DCPU_DISPATCH= -DWITH_IPP=OFF' MAKEFLAGS=-j$cores ;;
    xgrammar) # It takes any warning for an error, and GCC 12 warns when it optimizes across files.
      export CXXFLAGS='-Wno-error -fno-lto'
      build_against apache-tvm-ffi ;;
  esac
  "$install" entry "$1" >"$work/entry.txt"
  "$PYTHON" -m pip wheel --no-deps --no-binary "$1" --require-hashes -r "$work/entry.txt" \
    --find-links "$wheels" --wheel-dir "$work/wheel"
)

# The wheel gets the system libraries that it links, as the final image lacks them.
# libtvm_ffi is in another package. OpenSSL stays the base's, which gets its updates and follows FIPS mode.
add_libraries() {
  if "$PYTHON" -m zipfile --list "$1" | grep -F .so >/dev/null; then
    auditwheel repair --exclude 'libtvm_ffi*' --exclude 'libssl.*' --exclude 'libcrypto.*' --wheel-dir "$wheels" "$1"
  else
    cp "$1" "$wheels" # without libyaml, PyYAML is all Python, which auditwheel refuses
  fi
}

install_compilers
for package in "${@:2}"; do
  compile "$package"
  add_libraries "$work"/wheel/*.whl
  rm -r "$work/wheel"
done
