apiVersion: template.openshift.io/v1
kind: Template
metadata:
  name: vllm-spyre
  labels:
    opendatahub.io/dashboard: "true"
  annotations:
    openshift.io/display-name: vLLM for IBM Spyre (vllm-spyre-distro)
    opendatahub.io/apiProtocol: REST
    opendatahub.io/modelServingSupport: '["single"]'
    opendatahub.io/model-type: '["generative"]'
objects:
  # kustomization.yaml fills this in from the runtime.
  - apiVersion: serving.kserve.io/v1alpha1
    kind: ServingRuntime
    metadata:
      name: vllm-spyre
      labels:
        opendatahub.io/dashboard: "true"
      annotations:
        openshift.io/display-name: vLLM for IBM Spyre (vllm-spyre-distro)
        opendatahub.io/recommended-accelerators: "[]"
    spec: {}
