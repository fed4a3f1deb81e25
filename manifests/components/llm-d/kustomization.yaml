# Serves the example as an LLMInferenceService, behind llm-d's scheduler and KServe's gateway.
# List it before other components.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [llminferenceservice.yaml]
patches:
  # These two only lend their values, and are left out of the output.
  - target: {kind: InferenceService|ServingRuntime}
    patch: |
      - {op: add, path: /metadata/annotations/config.kubernetes.io~1local-config, value: "true"}
replacements:
  - source: {kind: InferenceService, fieldPath: metadata.name}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [metadata.name, spec.model.name]
        options: {create: true}
  - source: {kind: InferenceService, fieldPath: spec.predictor.model.storageUri}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.model.uri]
        options: {create: true}
  - source: {kind: InferenceService, fieldPath: spec.predictor.model.args}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.containers.0.args]
        options: {create: true}
  - source: {kind: InferenceService, fieldPath: spec.predictor.model.resources}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.containers.0.resources]
        options: {create: true}
  - source: {kind: InferenceService, fieldPath: spec.predictor.schedulerName}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.schedulerName]
        options: {create: true}
  - source: {kind: InferenceService, fieldPath: spec.predictor.terminationGracePeriodSeconds}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.terminationGracePeriodSeconds]
        options: {create: true}
  - source: {kind: InferenceService, fieldPath: spec.predictor.enableServiceLinks}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.enableServiceLinks]
        options: {create: true}
  - source: {kind: InferenceService, fieldPath: spec.predictor.securityContext}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.securityContext]
        options: {create: true}
  - source: {kind: ServingRuntime, fieldPath: spec.containers.0.env}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.containers.0.env]
        options: {create: true}
  - source: {kind: ServingRuntime, fieldPath: spec.containers.0.securityContext}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.containers.0.securityContext]
        options: {create: true}
  - source: {kind: ServingRuntime, fieldPath: spec.containers.0.startupProbe}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.containers.0.startupProbe]
        options: {create: true}
  - source: {kind: ServingRuntime, fieldPath: spec.containers.0.readinessProbe}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.containers.0.readinessProbe]
        options: {create: true}
  - source: {kind: ServingRuntime, fieldPath: spec.containers.0.livenessProbe}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.containers.0.livenessProbe]
        options: {create: true}
  - source: {kind: ServingRuntime, fieldPath: spec.containers.0.lifecycle}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.containers.0.lifecycle]
        options: {create: true}
  - source: {kind: ServingRuntime, fieldPath: spec.nodeSelector}
    targets:
      - select: {kind: LLMInferenceService}
        fieldPaths: [spec.template.nodeSelector]
        options: {create: true}
