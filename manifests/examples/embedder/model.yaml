# An embedding model on one card.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: embedder
spec:
  predictor:
    model:
      storageUri: hf://ibm-granite/granite-embedding-125m-english
      args: [--max-model-len=512]
      resources:
        requests: {cpu: "2", memory: 16Gi}
        limits: {cpu: "4", memory: 16Gi, ibm.com/spyre_pf: "1"}
