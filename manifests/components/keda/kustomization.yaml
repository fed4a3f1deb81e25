# Scales on queue length, read from OpenShift's Prometheus. It needs the monitoring component, and a namespace
# that is already set on the example.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [access.yaml]
patches:
  - path: autoscaling.yaml
    target: {kind: InferenceService}
replacements:
  - source: {kind: InferenceService, fieldPath: metadata.name}
    targets:
      - select: {kind: InferenceService}
        fieldPaths: [spec.predictor.autoScaling.metrics.0.external.metric.query]
        options: {delimiter: '"', index: 1}
  - source: {kind: InferenceService, fieldPath: metadata.namespace}
    targets:
      - select: {kind: InferenceService}
        fieldPaths: [spec.predictor.autoScaling.metrics.0.external.metric.namespace]
