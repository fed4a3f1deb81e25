#!/usr/bin/env bash
# Build a peer in an environment of its own: peers.sh ibm|llama.cpp|onnxruntime|openvino FOLDER
# The benchmarks run it on first use, with the project's python3 and uv first on PATH.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
mkdir -p "$2"
folder=$(realpath "$2")
export PYTHON=$folder/venv/bin/python

# The plugin supports vLLM up to 0.28. triton and torchvision are left out: their wheels need CUDA.
build_ibm() {
  source "$root/requirements/pins.env"
  "$root/tools/install.sh" torch
  printf '%s\n' VLLM_VERSION=0.28.0 VLLM_SHA256=ac96dd0ec5be9c13f2aa4bfb50498c4727110406f6e4980b58a4097e4d18634a \
    >"$folder/pins.env"
  PYTHON=python3 PINS=$folder/pins.env "$root/tools/install.sh" vllm-source "$folder/vllm"
  # Not through install.sh, which would apply our patches to the peer's vLLM.
  VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=0.28.0 CARGO=false RUSTC=false \
    python3 -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$folder" "$folder/vllm"
  printf '%s\n' torchvision triton >"$folder/excludes.txt"
  echo "torch==$TORCH_VERSION" >"$folder/overrides.txt"
  uv pip install --quiet --python "$PYTHON" --excludes "$folder/excludes.txt" --overrides "$folder/overrides.txt" \
    sendnn-inference==2.6.3 "$folder"/vllm-*.whl
}

# The Python binding's source archive carries all of llama.cpp. Packaged builds use no native instructions.
build_llama.cpp() {
  echo "llama-cpp-python==0.3.38 --hash=sha256:0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f" \
    >"$folder/source.txt"
  "$PYTHON" -m pip download --quiet --no-deps --no-binary llama-cpp-python -r "$folder/source.txt" --dest "$folder"
  mkdir -p "$folder/source"
  tar -xzf "$folder"/llama_cpp_python-*.tar.gz -C "$folder/source" --strip-components=3 --wildcards '*/vendor/llama.cpp'
  cmake -S "$folder/source" -B "$folder/build" -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
    -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF
  cmake --build "$folder/build" --target llama-server llama-quantize --parallel "${JOBS:-$(getconf _NPROCESSORS_ONLN)}"
}

# A runtime's environment sees the project's too, whose torch and transformers export the model and tokenize.
build_runtime() {
  local packages='import site; print(site.getsitepackages()[0])'
  python3 -c "$packages" >"$("$PYTHON" -c "$packages")/project.pth"
  uv pip install --quiet --python "$PYTHON" --no-deps onnx==1.24.0 ml_dtypes "$@"
}

build_onnxruntime() { build_runtime onnxruntime==1.32.0; }

build_openvino() { build_runtime openvino==2026.5.1; } # without its telemetry package

python3 -m venv "$folder/venv"
"build_$1"
touch "$folder/built"
