# The server checks a key itself, for clusters without Open Data Hub's proxy, which is turned off to pass the key on.
# The key is in the Secret vllm-spyre-api-key, which `make deploy` creates if it is missing.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: .*InferenceService}
    patch: |
      - {op: replace, path: /metadata/annotations/security.opendatahub.io~1enable-auth, value: "false"}
  - target: {kind: InferenceService}
    patch: |
      - op: add
        path: /spec/predictor/model/env/-
        value: {name: VLLM_API_KEY, valueFrom: {secretKeyRef: {name: vllm-spyre-api-key, key: key}}}
  - target: {kind: LLMInferenceService}
    patch: |
      - op: add
        path: /spec/template/containers/0/env/-
        value: {name: VLLM_API_KEY, valueFrom: {secretKeyRef: {name: vllm-spyre-api-key, key: key}}}
