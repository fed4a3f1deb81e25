# Spyre cards on x86. An overlay is a Component, so that it also adapts the example listed beside it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [../../runtime]
patches:
  - target: {kind: ServingRuntime}
    patch: |
      - {op: add, path: /spec/nodeSelector/kubernetes.io~1arch, value: amd64}
