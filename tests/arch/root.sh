#!/usr/bin/env bash
# Make a root folder with Debian's Python and torch for another processor: root.sh s390x|ppc64le FOLDER
set -euo pipefail
machine=$1 root=$2
# Native packages that PyPI lacks for one of these processors. Debian's versions are not the lock's.
packages=torch,numpy,yaml,psutil,msgspec,zmq,pil,uvloop,markupsafe,sentencepiece,tiktoken,pandas,scipy,sklearn,orjson
# A mirror's lists may be older than their stated life. Signatures are still checked.
mmdebstrap --quiet --variant=extract --architectures="${machine/ppc64le/ppc64el}" \
  --aptopt='Acquire::Check-Valid-Until "false"' --include="base-files,python3-${packages//,/,python3-}" forky "$root"
# No package's script has run, so nothing has chosen a BLAS.
for library in "$root"/usr/lib/*-linux-gnu/{blas,lapack}/*.so.3; do
  ln -sfr "$library" "$(dirname "$library")/.."
done
# qemu looks for each path here first, and these must be the host's.
rm -rf "${root:?}"/{dev,proc,sys,tmp,run,root,home,var}
