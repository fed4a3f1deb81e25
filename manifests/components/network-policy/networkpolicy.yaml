apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vllm-spyre
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: vllm-spyre}
  policyTypes: [Ingress]
  ingress:
    # Open Data Hub's authenticating proxy.
    - ports: [{port: 8443}]
    # The server's own port, which that proxy does not guard.
    - ports: [{port: 8000}]
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {network.openshift.io/policy-group: ingress}
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: [openshift-user-workload-monitoring, monitoring]
