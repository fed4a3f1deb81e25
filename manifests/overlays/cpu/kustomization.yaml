# No card: for the image of Dockerfile.ubi on any node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [../../runtime]
patches:
  - target: {kind: ServingRuntime}
    patch: |
      - {op: test, path: /spec/containers/0/env/0/name, value: VLLM_SPYRE_DYNAMO_BACKEND}
      - {op: replace, path: /spec/containers/0/env/0/value, value: eager}
      - {op: remove, path: /metadata/annotations/opendatahub.io~1recommended-accelerators}
  - target: {kind: InferenceService}
    patch: |
      - {op: replace, path: /spec/predictor/schedulerName, value: default-scheduler}
      - {op: remove, path: /spec/predictor/model/resources/limits/ibm.com~1spyre_pf}
