# Granite 8B on one card, downloaded from Hugging Face.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: granite-8b
spec:
  predictor:
    model:
      storageUri: hf://ibm-granite/granite-3.3-8b-instruct
      args: [--max-model-len=3072, --max-num-seqs=16]
      resources:
        requests: {cpu: "4", memory: 64Gi}
        limits: {cpu: "8", memory: 64Gi, ibm.com/spyre_pf: "1"}
