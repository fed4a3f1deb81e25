#!/usr/bin/env bash
# Deploys IMAGE in a namespace of its own on the cluster of KUBECONFIG, smoke-tests it, and cleans up.
# It takes the settings of `make deploy`, and:
#   PULL_SECRET_FILE   registry credentials with which that cluster can pull IMAGE
#   ARTIFACT_DIR       where JUnit files, logs and events go (artifacts)
set -euo pipefail
export ARTIFACT_DIR=${ARTIFACT_DIR:-artifacts}
mkdir -p "$ARTIFACT_DIR"
ARTIFACT_DIR=$(realpath "$ARTIFACT_DIR")
[ -z "${PULL_SECRET_FILE:-}" ] || PULL_SECRET_FILE=$(realpath "$PULL_SECRET_FILE")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

NAMESPACE=vllm-spyre-smoke-$(date +%s)-$RANDOM
export NAMESPACE COMPONENTS="api-key ${COMPONENTS:-}"
cluster() { command "${KUBECTL:-kubectl}" --request-timeout=60s --namespace "$NAMESPACE" "$@"; }

# In the background, because bash acts on Prow's SIGTERM only between commands.
act() {
  "${PYTHON:-python3}" -m manifests.deploy "$1" &
  wait $!
}

save() { cluster "${@:2}" >"$ARTIFACT_DIR/$1" 2>&1; }

finish() {
  local status=$? failure='<failure message="The service did not become ready. See pods.txt and the logs."/>'
  set +e
  trap '' INT TERM
  jobs -pr | xargs -r kill
  [ -z "${deployed:-}" ] || failure=
  echo "<testsuite name=\"deploy\" tests=\"1\"><testcase name=\"ready\">$failure</testcase></testsuite>" \
    >"$ARTIFACT_DIR/junit_deploy.xml"
  save events.txt get events --sort-by=.lastTimestamp
  save pods.txt describe pods
  save service.yaml get inferenceservices,servingruntimes --output=yaml
  for pod in $(cluster get pods --output=name); do
    for container in $(cluster get "$pod" --output='jsonpath={.spec.initContainers[*].name} {.spec.containers[*].name}'); do
      save "${pod#pod/}.$container.log" logs "$pod" "$container"
      save "${pod#pod/}.$container.previous.log" logs --previous "$pod" "$container" ||
        rm "$ARTIFACT_DIR/${pod#pod/}.$container.previous.log"
    done
  done
  # A namespace left behind holds a card, so that fails the job too.
  cluster delete namespace "$NAMESPACE" --wait=false || status=1
  exit "$status"
}

# Wrong settings stop the job before it has made anything.
act render >/dev/null
cluster create namespace "$NAMESPACE"
trap finish EXIT
trap 'exit 143' INT TERM
cluster label namespace "$NAMESPACE" pod-security.kubernetes.io/enforce=restricted vllm-spyre/smoke-test=true
if [ -n "${PULL_SECRET_FILE:-}" ]; then
  export PULL_SECRET=registry
  cluster create secret generic $PULL_SECRET --type=kubernetes.io/dockerconfigjson \
    --from-file=".dockerconfigjson=$PULL_SECRET_FILE"
fi
act deploy
deployed=yes
act smoke
