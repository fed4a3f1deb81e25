# Replace ORG and TENANT. See docs/konflux.md.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: vllm-spyre-cpu-hermetic
  namespace: TENANT
  annotations:
    build.appstudio.redhat.com/commit_sha: '{{revision}}'
    build.appstudio.redhat.com/target_branch: '{{target_branch}}'
    pipelinesascode.tekton.dev/cancel-in-progress: "true"
    pipelinesascode.tekton.dev/max-keep-runs: "3"
    pipelinesascode.tekton.dev/on-cel-expression: event == "pull_request" && target_branch == "main"
  labels:
    appstudio.openshift.io/application: vllm-spyre
    appstudio.openshift.io/component: vllm-spyre-cpu
    pipelines.appstudio.openshift.io/type: build
spec:
  params:
  - name: git-url
    value: '{{source_url}}'
  - name: revision
    value: '{{revision}}'
  - name: output-image
    value: quay.io/ORG/vllm-spyre-cpu:on-pr-{{revision}}-hermetic
  - name: dockerfile
    value: Dockerfile.ubi
  - name: build-args
    value: ['COMMIT={{revision}}']
  - name: build-platforms
    value: [linux/x86_64]
  - name: image-expires-after
    value: 5d
  - name: hermetic
    value: "true"
  - name: prefetch-input
    value: >-
      {"type": "pip", "path": ".", "binary": {"arch": "x86_64", "py_version": 312},
      "requirements_files": ["requirements/lock.txt", "requirements/vllm.txt", "requirements/torch.txt"]}
  pipelineRef:
    resolver: git
    params:
    - name: url
      value: https://github.com/opendatahub-io/odh-konflux-central.git
    - name: revision
      value: main
    - name: pathInRepo
      value: pipeline/multi-arch-container-build.yaml
  taskRunTemplate:
    serviceAccountName: build-pipeline-vllm-spyre-cpu
  timeouts:
    pipeline: 8h
  workspaces:
  - name: git-auth
    secret:
      secretName: '{{ git_auth_secret }}'
