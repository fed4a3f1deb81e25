# The runtime as a template for the RHOAI dashboard, and a hardware profile. List it after a Spyre overlay.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [template.yaml, hardwareprofile.yaml]
patches:
  # The dashboard's services name no scheduler.
  - target: {kind: ServingRuntime}
    patch: |
      - {op: add, path: /spec/schedulerName, value: spyre-scheduler}
replacements:
  - source: {kind: ServingRuntime, fieldPath: spec}
    targets:
      - {select: {kind: Template}, fieldPaths: [objects.0.spec]}
  - source:
      kind: ServingRuntime
      fieldPath: metadata.annotations.[opendatahub.io/recommended-accelerators]
    targets:
      - select: {kind: Template}
        fieldPaths: ["objects.0.metadata.annotations.[opendatahub.io/recommended-accelerators]"]
  - source:
      kind: ServingRuntime
      fieldPath: metadata.annotations.[opendatahub.io/recommended-accelerators]
      options: {delimiter: '"', index: 1}
    targets:
      - {select: {kind: HardwareProfile}, fieldPaths: ["spec.identifiers.[resourceType=Accelerator].identifier"]}
