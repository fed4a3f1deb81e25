# KServe's own Service leads to the authenticating proxy, so the metrics get one of their own.
apiVersion: v1
kind: Service
metadata:
  name: vllm-spyre-metrics
  labels: {app.kubernetes.io/component: vllm-spyre-metrics}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: vllm-spyre}
  ports:
    - {name: metrics, port: 8000}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: vllm-spyre
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: vllm-spyre-metrics}
  endpoints:
    - port: metrics
      path: /metrics
      interval: 15s
      relabelings:
        # model_name cannot tell services apart: it follows --served-model-name, and only vLLM's own metrics have it.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_serving_kserve_io_inferenceservice]
          targetLabel: inference_service
