# The same dashboard for OpenShift's console, which looks in one namespace only. A cluster administrator applies it.
# The console leaves out timeseries panels, so ours are of the older type graph, which Grafana converts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: openshift-config-managed
configMapGenerator:
  - name: vllm-spyre-dashboard
    files: [vllm-spyre.json]
    options:
      disableNameSuffixHash: true
      labels:
        console.openshift.io/dashboard: "true"
        # Without this one, it is not listed while a project is selected.
        console.openshift.io/odc-dashboard: "true"
