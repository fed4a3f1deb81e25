#!/usr/bin/env bash
# Runs the smoke test with $PYTHON. If that lacks pytest or requests, their locked versions go into a scratch folder.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
python=${PYTHON:-python3}
if ! "$python" -c 'import pytest, requests' 2>/dev/null; then
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  "$root/tools/install.sh" list runtime dev | awk '
    /^[^ ]/ { on = /^(pytest|iniconfig|pluggy|packaging|pygments|requests|certifi|charset-normalizer|idna|urllib3)==/ }
    on' >"$scratch/locked.txt"
  "$python" -m venv "$scratch/venv"
  python=$scratch/venv/bin/python
  "$python" -m pip install --quiet --disable-pip-version-check --no-deps --require-hashes -r "$scratch/locked.txt"
fi
PYTHONDONTWRITEBYTECODE=1 "$python" -m pytest "$root/tests/smoke" "$@"
