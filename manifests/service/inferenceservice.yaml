# What every example shares. A ServingRuntime has no place for these settings.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: model
  labels:
    app.kubernetes.io/name: vllm-spyre
    opendatahub.io/dashboard: "true"
    networking.kserve.io/visibility: cluster-local
  annotations:
    # Every release takes this name but KServe 0.16, which wants Standard.
    serving.kserve.io/deploymentMode: RawDeployment
    # The default scales on CPU use, which says nothing about a card.
    serving.kserve.io/autoscalerClass: none
    security.opendatahub.io/enable-auth: "true"
    haproxy.router.openshift.io/timeout: 1800s
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 1
    timeout: 1800
    # The old pod gives up its cards first, so a rollout needs no spare one.
    deploymentStrategy: {type: Recreate}
    # The default one can hand out cards that do not initialise together. An older ServingRuntime has no such field.
    schedulerName: spyre-scheduler
    # More than preStop and --shutdown-timeout together.
    terminationGracePeriodSeconds: 150
    # A Service named vllm would set VLLM_PORT to a URL.
    enableServiceLinks: false
    automountServiceAccountToken: false
    securityContext:
      runAsNonRoot: true
      seccompProfile: {type: RuntimeDefault}
    model:
      runtime: vllm-spyre
      modelFormat: {name: vLLM}
      env: []
