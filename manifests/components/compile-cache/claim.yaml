apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: vllm-spyre-compiled
spec:
  # Replicas on other nodes share it.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
