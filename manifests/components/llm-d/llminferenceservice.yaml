# KServe's preset adds the port, the probes' scheme and more volumes.
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata:
  name: model
  annotations:
    security.opendatahub.io/enable-auth: "true"
spec:
  replicas: 2
  router: {scheduler: {}, route: {}, gateway: {}}
  template:
    containers:
      - name: main
        image: vllm-spyre
        # In place of the preset's, which in KServe 0.17 starts no bash, so that BASH_ENV would not source IBM's set-up.
        # Later ones pass the flags through eval, and before 0.19 they let no reply finish.
        command:
          - /bin/bash
          - -c
          - |
            tls=()
            if [[ $1 = *EnableTLS:true* ]]; then
              tls=(--enable-ssl-refresh --ssl-certfile=/var/run/kserve/tls/tls.crt --ssl-keyfile=/var/run/kserve/tls/tls.key)
            fi
            exec vllm-spyre serve "${@:2}" "${tls[@]}"
          - --
          # Printed whole, since KServe 0.17 has no EnableTLS, and its template would fail on that name.
          - "{{ printf `%+v` .GlobalConfig }}"
          - /mnt/models
          # The gateway routes the second name too, from KServe 0.19.
          - --served-model-name
          - "{{ .Spec.Model.Name }}"
          - "publishers/{{ .ObjectMeta.Namespace }}/models/{{ .Spec.Model.Name }}"
          - --port=8000
          - --shutdown-timeout=120
          - --disable-access-log-for-endpoints=/health,/ready,/metrics,/ping
        # The names are those of the presets, to replace theirs. KServe 0.17 and OpenShift AI 3.4 mount no /tmp.
        volumeMounts:
          - {name: tmp-dir, mountPath: /tmp}
    volumes:
      - {name: tmp-dir, emptyDir: {}}
      - {name: dshm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
