apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: vllm-spyre
  labels:
    app.kubernetes.io/name: vllm-spyre
    opendatahub.io/dashboard: "true"
  annotations:
    openshift.io/display-name: vLLM for IBM Spyre (vllm-spyre-distro)
    opendatahub.io/recommended-accelerators: '["ibm.com/spyre_pf"]'
spec:
  labels:
    app.kubernetes.io/name: vllm-spyre
  annotations:
    opendatahub.io/kserve-runtime: vllm
    prometheus.io/path: /metrics
    prometheus.io/port: "8000"
  multiModel: false
  supportedModelFormats:
    - {name: vLLM, autoSelect: true}
  nodeSelector:
    kubernetes.io/os: linux
  containers:
    - name: kserve-container
      image: vllm-spyre
      args:
        - /mnt/models
        - --port=8000
        - --served-model-name={{.Name}}
        - --shutdown-timeout=120
        - --disable-access-log-for-endpoints=/health,/ready,/metrics,/ping
      env:
        # Named, so that a pod with no card or the wrong image fails and never serves from the CPU.
        - {name: VLLM_SPYRE_DYNAMO_BACKEND, value: sendnn}
        - {name: HF_HUB_OFFLINE, value: "1"}
        # Longer than the startup probe, so that only the probe ends a slow compile.
        - {name: VLLM_SPYRE_GLOO_TIMEOUT_MINUTES, value: "65"}
      ports:
        - {containerPort: 8000, protocol: TCP}
      # An hour for a cold compile.
      startupProbe:
        httpGet: {path: /health, port: 8000}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 720
      readinessProbe:
        httpGet: {path: /ready, port: 8000}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 3
      livenessProbe:
        httpGet: {path: /health, port: 8000}
        periodSeconds: 15
        timeoutSeconds: 10
        failureThreshold: 4
      lifecycle:
        # Routers need a moment to stop sending requests.
        preStop:
          exec: {command: [/bin/sleep, "10"]}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - {name: tmp, emptyDir: {}}
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
