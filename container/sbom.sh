#!/usr/bin/env bash
# Writes the SPDX bill of materials of a local image: sbom.sh IMAGE FILE
set -euo pipefail
command -v syft >/dev/null || { echo "syft is needed: https://github.com/anchore/syft" >&2 && exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# From an archive, since syft reaches podman's store only through a running service.
podman save --quiet --output "$work/image.tar" -- "$1"
mkdir -p "$(dirname "$2")"
SYFT_CHECK_FOR_APP_UPDATE=false syft scan --quiet --source-name "$1" "docker-archive:$work/image.tar" -o spdx-json >"$2"
echo "Wrote $2"
