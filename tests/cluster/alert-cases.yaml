# For `promtool test rules`. Each pod is named after its state, and only "fine" and "compiling" raise nothing.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="vllm-spyre-metrics",pod="compiling"}', values: 0x30}
      - {series: 'up{job="vllm-spyre-metrics",pod="down"}', values: 1x5 0x25}
      - {series: 'vllm:num_requests_running{job="vllm-spyre-metrics",pod="fine"}', values: 4x30}
      - {series: 'vllm:num_requests_waiting{job="vllm-spyre-metrics",pod="fine"}', values: 2x30}
      - {series: 'spyre_step_seconds_count{job="vllm-spyre-metrics",pod="fine"}', values: 0+900x30}
      - {series: 'spyre_device_busy_seconds_total{job="vllm-spyre-metrics",pod="fine"}', values: 0+55x30}
      - {series: 'vllm:num_requests_running{job="vllm-spyre-metrics",pod="stalled"}', values: 4x30}
      - {series: 'spyre_step_seconds_count{job="vllm-spyre-metrics",pod="stalled"}', values: 900x30}
      - {series: 'vllm:num_requests_waiting{job="vllm-spyre-metrics",pod="queued"}', values: 40x30}
      - {series: 'vllm:num_requests_running{job="vllm-spyre-metrics",pod="starved"}', values: 4x30}
      - {series: 'spyre_device_busy_seconds_total{job="vllm-spyre-metrics",pod="starved"}', values: 0+20x30}
      - {series: 'vllm:time_to_first_token_seconds_bucket{job="vllm-spyre-metrics",pod="slow",le="40"}', values: 0+1x30}
      - {series: 'vllm:time_to_first_token_seconds_bucket{job="vllm-spyre-metrics",pod="slow",le="+Inf"}', values: 0+9x30}
    promql_expr_test:
      - expr: count by (alertname, pod) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SpyreServerDown",pod="down"}', value: 1}
          - {labels: '{alertname="SpyreEngineStalled",pod="stalled"}', value: 1}
          - {labels: '{alertname="SpyreQueueLong",pod="queued"}', value: 1}
          - {labels: '{alertname="SpyreHostBound",pod="starved"}', value: 1}
          - {labels: '{alertname="SpyreFirstTokenSlow",pod="slow"}', value: 1}
