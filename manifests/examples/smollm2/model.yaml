# A model that is small enough for the cpu overlay.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: smollm2
spec:
  predictor:
    model:
      storageUri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
      args: [--max-model-len=2048, --max-num-seqs=4]
      resources:
        requests: {cpu: "1", memory: 6Gi}
        limits: {cpu: "4", memory: 6Gi, ibm.com/spyre_pf: "1"}
