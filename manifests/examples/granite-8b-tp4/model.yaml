# Granite 8B on four cards, from a modelcar image.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: granite-8b-tp4
spec:
  predictor:
    model:
      storageUri: oci://quay.io/redhat-ai-services/modelcar-catalog:granite-3.3-8b-instruct
      args: [--tensor-parallel-size=4, --max-model-len=32768, --max-num-seqs=32]
      resources:
        requests: {cpu: "8", memory: 160Gi}
        limits: {cpu: "16", memory: 160Gi, ibm.com/spyre_pf: "4"}
