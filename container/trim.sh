#!/usr/bin/env bash
# Remove from the image's environment what no served path uses.
# OpenCV stays, since mistral-common resizes images with it. So does grpc, for tracing.
set -euo pipefail
cd /opt/vllm/lib/python*/site-packages

rm -rf torch/test torch/include torch/lib/lib*test*.so
[ ! -d torch/bin ] || find torch/bin -type f ! -name torch_shm_manager -delete
rm -rf pycountry/locales mistral_common/data/tekken_*.json # a model brings its own tokenizer
for package in numpy sympy networkx; do
  [ ! -d $package ] || find $package -type d -name tests -prune -exec rm -r {} +
done
