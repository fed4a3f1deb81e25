# A reranker on one card, from a folder on your PersistentVolumeClaim `models`.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: reranker
spec:
  predictor:
    model:
      storageUri: pvc://models/bge-reranker-large
      args: [--max-model-len=512]
      resources:
        requests: {cpu: "2", memory: 16Gi}
        limits: {cpu: "4", memory: 16Gi, ibm.com/spyre_pf: "1"}
