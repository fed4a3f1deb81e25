# Lets KEDA read this namespace's metrics.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vllm-spyre-keda
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: vllm-spyre-keda
  annotations: {kubernetes.io/service-account.name: vllm-spyre-keda}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vllm-spyre-keda
rules:
  - {apiGroups: ["", metrics.k8s.io], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vllm-spyre-keda
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vllm-spyre-keda}
subjects:
  - {kind: ServiceAccount, name: vllm-spyre-keda}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: vllm-spyre-keda
spec:
  secretTargetRef:
    - {parameter: bearerToken, name: vllm-spyre-keda, key: token}
    - {parameter: ca, name: vllm-spyre-keda, key: service-ca.crt}
