#!/usr/bin/env bash
# Serves MODEL on the CPU with the `vllm-spyre` on PATH, and smoke-tests it. Arguments go to the server.
set -euo pipefail
export ARTIFACT_DIR=${ARTIFACT_DIR:-artifacts}
mkdir -p "$ARTIFACT_DIR"
port=${PORT:-8000}

VLLM_SPYRE_DYNAMO_BACKEND=eager vllm-spyre serve "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}" \
  --host 127.0.0.1 --port "$port" "$@" >"$ARTIFACT_DIR/server.log" 2>&1 &
server=$!
trap 'kill "$server" 2>/dev/null && wait "$server" || true' EXIT
trap 'exit 143' INT TERM

# The smoke test would wait out its ten minutes for a server that has already failed.
until grep -q 'Application startup complete' "$ARTIFACT_DIR/server.log"; do
  kill -0 "$server" 2>/dev/null || { tail -n 20 "$ARTIFACT_DIR/server.log" >&2 && exit 1; }
  sleep 1
done
SMOKE_URL=http://127.0.0.1:$port SMOKE_BACKEND=eager "$(dirname "${BASH_SOURCE[0]}")/../tests/smoke/run.sh"
