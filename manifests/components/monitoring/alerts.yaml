# Open Data Hub scrapes the same pods under another job name, so every rule names its job.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: vllm-spyre
spec:
  groups:
    - name: vllm-spyre
      rules:
        - alert: SpyreServerDown
          # A new pod that is still compiling has never been up.
          expr: up{job="vllm-spyre-metrics"} == 0 and max_over_time(up{job="vllm-spyre-metrics"}[6h]) == 1
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.pod }} has stopped answering."
        - alert: SpyreEngineStalled
          expr: |
            sum by (namespace, pod) (vllm:num_requests_running{job="vllm-spyre-metrics"}) > 0
            and sum by (namespace, pod) (rate(spyre_step_seconds_count{job="vllm-spyre-metrics"}[2m])) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.pod }} holds requests and runs no step."
        - alert: SpyreQueueLong
          expr: sum by (namespace, pod) (vllm:num_requests_waiting{job="vllm-spyre-metrics"}) > 16
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "Requests queue up at {{ $labels.pod }}. Add replicas."
        - alert: SpyreFirstTokenSlow
          expr: |
            histogram_quantile(0.9, sum by (namespace, pod, le) (
              rate(vllm:time_to_first_token_seconds_bucket{job="vllm-spyre-metrics"}[5m]))) > 20
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "One request in ten waits over 20 s for its first token at {{ $labels.pod }}."
        - alert: SpyreHostBound
          expr: |
            sum by (namespace, pod) (rate(spyre_device_busy_seconds_total{job="vllm-spyre-metrics"}[5m])) < 0.5
            and sum by (namespace, pod) (min_over_time(vllm:num_requests_running{job="vllm-spyre-metrics"}[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The device of {{ $labels.pod }} idles half the time under load. Give the pod more CPU."
