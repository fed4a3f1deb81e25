apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../service]
patches:
  - path: model.yaml
    target: {kind: InferenceService}
    options: {allowNameChange: true}
