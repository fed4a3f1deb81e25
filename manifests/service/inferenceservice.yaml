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
    serving.kserve.io/deploymentMode: Standard
    # The default scales on CPU use, which says nothing about a card.
    serving.kserve.io/autoscalerClass: none
    security.opendatahub.io/enable-auth: "true"
    haproxy.router.openshift.io/timeout: 1800s
    # Read in Knative mode only. In Standard mode KServe fixes the deadline; see docs/deploy.md.
    serving.knative.dev/progress-deadline: 3900s
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 1
    timeout: 1800
    # The old pod gives up its cards first, so a rollout needs no spare one.
    deploymentStrategy: {type: Recreate}
    # Not every KServe release takes this from the runtime.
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
