apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [servicemonitor.yaml, alerts.yaml]
configMapGenerator:
  # Grafana's sidecar names its file after the key, so the copies in several namespaces make one dashboard.
  - name: vllm-spyre-dashboard
    files: [dashboard/vllm-spyre.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
