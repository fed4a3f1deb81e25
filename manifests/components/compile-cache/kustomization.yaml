# Keeps compiled graphs across restarts.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [claim.yaml]
patches:
  - target: {kind: InferenceService}
    patch: |
      - {op: add, path: /spec/predictor/model/env/-, value: {name: TORCH_SENDNN_CACHE_ENABLE, value: "1"}}
      - {op: add, path: /spec/predictor/model/env/-, value: {name: TORCH_SENDNN_CACHE_DIR, value: /mnt/compiled}}
      - {op: add, path: /spec/predictor/model/volumeMounts, value: [{name: compiled, mountPath: /mnt/compiled}]}
      - op: add
        path: /spec/predictor/volumes
        value: [{name: compiled, persistentVolumeClaim: {claimName: vllm-spyre-compiled}}]
  - target: {kind: LLMInferenceService}
    patch: |
      - {op: add, path: /spec/template/containers/0/env/-, value: {name: TORCH_SENDNN_CACHE_ENABLE, value: "1"}}
      - {op: add, path: /spec/template/containers/0/env/-, value: {name: TORCH_SENDNN_CACHE_DIR, value: /mnt/compiled}}
      - {op: add, path: /spec/template/containers/0/volumeMounts/-, value: {name: compiled, mountPath: /mnt/compiled}}
      - op: add
        path: /spec/template/volumes/-
        value: {name: compiled, persistentVolumeClaim: {claimName: vllm-spyre-compiled}}
