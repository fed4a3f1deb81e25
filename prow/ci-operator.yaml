# Goes into openshift/release as ci-operator/config/ORG/REPO/ORG-REPO-main.yaml. See docs/ci.md.
build_root:
  from_repository: true
images:
  items:
  - dockerfile_path: Dockerfile.ubi
    to: vllm-spyre-cpu
  - dockerfile_path: Containerfile.spyre
    to: vllm-spyre
  - dockerfile_path: prow/Containerfile
    to: vllm-spyre-tests
  - dockerfile_path: prow/Containerfile.arch
    to: vllm-spyre-emulators
promotion:
  to:
  - excluded_images:
    - vllm-spyre-emulators
    - vllm-spyre-tests
    namespace: ORG
    tag: latest
# Only the source of `oc`, for `cli: latest`. No cluster is installed.
releases:
  latest:
    release:
      channel: stable
      version: "4.20"
resources:
  '*':
    requests:
      cpu: "2"
      memory: 4Gi
  smoke-test-cpu:
    limits:
      memory: 8Gi
    requests:
      cpu: "4"
      memory: 8Gi
tests:
# Two ranks need more shared memory than a pod has by default, and only a step can ask for it.
- as: unit
  steps:
    test:
    - as: test
      commands: make test test-slow
      from: vllm-spyre-tests
      resources:
        limits:
          ci-operator.openshift.io/shm: 2G
        requests:
          ci-operator.openshift.io/shm: 2G
          cpu: "2"
          memory: 8Gi
- as: smoke-test-cpu
  commands: prow/smoke-test-cpu.sh
  container:
    clone: true
    from: vllm-spyre-cpu
# Prow cannot request a Spyre card, so this job drives a cluster that has them.
- as: smoke-test
  steps:
    test:
    - as: deploy-and-test
      cli: latest
      commands: |
        export KUBECTL=oc PULL_SECRET_FILE=/tmp/registry.json
        KUBECONFIG= oc registry login --to "$PULL_SECRET_FILE"
        export KUBECONFIG=/var/run/aiu-cluster/kubeconfig OVERLAY=spyre
        exec prow/smoke-test.sh
      credentials:
      - mount_path: /var/run/aiu-cluster
        name: vllm-spyre-aiu-cluster
        namespace: test-credentials
      dependencies:
      - env: IMAGE
        name: vllm-spyre
      from: vllm-spyre-tests
      grace_period: 5m0s
      resources:
        requests:
          cpu: 200m
          memory: 512Mi
      timeout: 2h0m0s
- as: upstream-check
  commands: make upstream-check VLLM=main
  container:
    from: vllm-spyre-tests
  cron: 17 3 * * *
- as: matrix
  cron: 47 3 * * *
  steps:
    test:
    - as: test
      commands: make test-matrix
      from: vllm-spyre-tests
      resources:
        limits:
          ci-operator.openshift.io/shm: 2G
        requests:
          ci-operator.openshift.io/shm: 2G
          cpu: "4"
          memory: 8Gi
- as: compat
  cron: 17 4 * * 1
  steps:
    test:
    - as: test
      commands: make test-compat
      from: vllm-spyre-tests
      resources:
        limits:
          ci-operator.openshift.io/shm: 2G
        requests:
          ci-operator.openshift.io/shm: 2G
          cpu: "4"
          memory: 8Gi
- as: arch
  commands: make test-arch ARCH=s390x && make test-arch ARCH=ppc64le
  container:
    from: vllm-spyre-emulators
  cron: 17 5 * * 0
zz_generated_metadata:
  branch: main
  org: ORG
  repo: REPO
