# A route from outside the cluster.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: InferenceService}
    patch: |
      - {op: replace, path: /metadata/labels/networking.kserve.io~1visibility, value: exposed}
