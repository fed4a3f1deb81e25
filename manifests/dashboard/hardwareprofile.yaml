apiVersion: infrastructure.opendatahub.io/v1
kind: HardwareProfile
metadata:
  name: ibm-spyre
  annotations:
    opendatahub.io/display-name: IBM Spyre
    opendatahub.io/disabled: "false"
spec:
  identifiers:
    - {displayName: CPU, identifier: cpu, resourceType: CPU, minCount: 2, defaultCount: 8}
    - {displayName: Memory, identifier: memory, resourceType: Memory, minCount: 8Gi, defaultCount: 64Gi}
    - displayName: Spyre cards
      identifier: ibm.com/spyre_pf
      resourceType: Accelerator
      minCount: 1
      defaultCount: 1
      maxCount: 4
