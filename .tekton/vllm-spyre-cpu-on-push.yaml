# Replace ORG and TENANT. See docs/konflux.md.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: vllm-spyre-cpu-on-push
  namespace: TENANT
  annotations:
    build.appstudio.redhat.com/commit_sha: '{{revision}}'
    build.appstudio.redhat.com/target_branch: '{{target_branch}}'
    pipelinesascode.tekton.dev/cancel-in-progress: "false"
    pipelinesascode.tekton.dev/max-keep-runs: "3"
    pipelinesascode.tekton.dev/on-cel-expression: event == "push" && target_branch == "main"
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
    value: quay.io/ORG/vllm-spyre-cpu:{{revision}}
  - name: dockerfile
    value: Dockerfile.ubi
  - name: build-args
    value: ['COMMIT={{revision}}']
  - name: build-platforms
    value: [linux/x86_64, linux/ppc64le, linux/s390x]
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
