apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: model
  annotations:
    serving.kserve.io/autoscalerClass: keda
spec:
  predictor:
    maxReplicas: 4
    # One replica at a time, and still with no spare card.
    deploymentStrategy:
      type: RollingUpdate
      rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    autoScaling:
      behavior:
        # A replica is slow to get back.
        scaleDown: {stabilizationWindowSeconds: 1800}
      metrics:
        - type: External
          external:
            metric:
              backend: prometheus
              serverAddress: https://thanos-querier.openshift-monitoring.svc:9092
              namespace: filled-in
              query: sum(vllm:num_requests_waiting{model_name="filled-in",job="vllm-spyre-metrics"})
            target: {type: Value, value: "4"}
            authenticationRef:
              authModes: bearer
              authenticationRef: {name: vllm-spyre-keda}
