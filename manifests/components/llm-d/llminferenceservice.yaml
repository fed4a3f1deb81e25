# KServe's preset adds the command, port, probes and volumes, and takes --shutdown-timeout from the grace period.
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata:
  name: model
  annotations:
    security.opendatahub.io/enable-auth: "true"
spec:
  replicas: 2
  router: {scheduler: {}, route: {}, gateway: {}}
  template:
    containers:
      - name: main
        image: vllm-spyre
