# Spyre cards on IBM Power.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [../../runtime]
patches:
  - target: {kind: ServingRuntime}
    patch: |
      - {op: add, path: /spec/nodeSelector/kubernetes.io~1arch, value: ppc64le}
