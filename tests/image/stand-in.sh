#!/usr/bin/env bash
# Builds localhost/vllm-spyre-stand-in:{ubi,ubi-minimal,spyre} from Debian packages, with no image registry.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
name=localhost/vllm-spyre-stand-in
podman image exists $name:rootfs ||
  mmdebstrap --quiet --variant=apt --include=python3,python3-venv,ca-certificates bookworm - |
  podman import --quiet --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - $name:rootfs
for stage in ubi-minimal ubi spyre; do
  container/image.sh tests/image/Containerfile.stand-in --quiet --target $stage --tag $name:$stage
done
