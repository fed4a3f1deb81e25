# Spyre cards on IBM Z, where a pod gets virtual functions.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [../../runtime]
patches:
  - target: {kind: ServingRuntime}
    patch: |
      - {op: add, path: /spec/nodeSelector/kubernetes.io~1arch, value: s390x}
      - {op: add, path: /spec/containers/0/env/-, value: {name: FLEX_DEVICE, value: VF}}
      - op: replace
        path: /metadata/annotations/opendatahub.io~1recommended-accelerators
        value: '["ibm.com/spyre_vf"]'
  - target: {kind: InferenceService}
    patch: |
      - op: move
        from: /spec/predictor/model/resources/limits/ibm.com~1spyre_pf
        path: /spec/predictor/model/resources/limits/ibm.com~1spyre_vf
