"""The pod that KServe makes of a service, before its webhook adds the storage."""

import functools
import json
import subprocess
import tempfile

# Kubernetes merges these lists item by item, on these keys, and replaces any other list.
MERGE_KEYS = {"env": "name", "volumes": "name", "volumeMounts": "mountPath", "containers": "name"}
FROM_RUNTIME = ("affinity", "imagePullSecrets", "nodeSelector", "schedulerName", "tolerations", "volumes")
NOT_FOR_THE_POD = ("autoScaling", "deploymentStrategy", "maxReplicas", "minReplicas", "model", "timeout")
NOT_FOR_THE_CONTAINER = ("modelFormat", "name", "runtime", "storageUri")
SERVICE_LABEL = "serving.kserve.io/inferenceservice"
SOURCE = "internal.serving.kserve.io/storage-initializer-sourceuri"
PAUSE = "localhost/vllm-spyre-stand-in:pause"


def merge(base, patch, field=None):
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {name: merge(base.get(name), value, name) for name, value in patch.items()}
    if base and field in MERGE_KEYS:
        return list(merge(*({item[MERGE_KEYS[field]]: item for item in items} for items in (base, patch))).values())
    return patch


def without(mapping, names):
    return {name: value for name, value in mapping.items() if name not in names}


def fill(item, values):
    """KServe runs the JSON through Go's text/template. kubectl has that engine too."""
    return json.loads(_go_template(json.dumps(item), json.dumps(values)))


@functools.cache
def _go_template(text, values):
    with tempfile.NamedTemporaryFile("w") as file:
        print(text, file=file, flush=True)
        command = ["kubectl", "patch", "--local", "--type=merge", "--patch={}", "--filename=-"]
        command += [f"--output=go-template-file={file.name}", "--allow-missing-template-keys=false"]
        data = json.dumps(json.loads(values) | {"apiVersion": "test/v1", "kind": "Values", "metadata": {"name": "a"}})
        done = subprocess.run(command, input=data, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(f"failed to replace placeholders: {done.stderr[:300]}")
    return done.stdout


def merged(service, runtime):
    """utils.go: MergeServingRuntimeAndInferenceServiceSpecs. predictor.go: buildObjectMeta."""
    name, predictor = service["metadata"]["name"], service["spec"]["predictor"]
    model, spec = predictor["model"], runtime["spec"]
    assert model["runtime"] == runtime["metadata"]["name"]
    assert model["modelFormat"]["name"] in [supported["name"] for supported in spec["supportedModelFormats"]]

    [base] = [container for container in spec["containers"] if container["name"] == "kserve-container"]
    container = merge(base, without(model, NOT_FOR_THE_CONTAINER)) | {"args": base["args"] + model.get("args", [])}
    pod = merge({field: spec[field] for field in FROM_RUNTIME if field in spec}, without(predictor, NOT_FOR_THE_POD))
    labels = spec["labels"] | service["metadata"]["labels"] | {SERVICE_LABEL: name}
    annotations = without(service["metadata"]["annotations"], ["kubectl.kubernetes.io/last-applied-configuration"])
    annotations = spec["annotations"] | annotations | ({SOURCE: model["storageUri"]} if "storageUri" in model else {})
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod | {"containers": [container]}}


def predictor(service, runtime, release):
    template, name = merged(service, runtime), service["metadata"]["name"]
    spec = template["spec"]
    spec["containers"] = [fill(spec["containers"][0], {"Name": name})]
    if release.is_rhoai and template["metadata"]["annotations"]["security.opendatahub.io/enable-auth"] == "true":
        # deployment_reconciler.go adds a proxy. It has no securityContext, and this one forwards nothing.
        resources = {"limits": {"cpu": "10m", "memory": "32Mi"}}
        spec["containers"].append({"name": "kube-rbac-proxy", "image": PAUSE, "resources": resources})
        volume = {"name": f"{name}-" * release.long_volume_name + "kube-rbac-proxy-sar-config", "emptyDir": {}}
        spec |= {"automountServiceAccountToken": True, "volumes": [*spec["volumes"], volume]}
    return template


def _preset(release, name):
    """What of config-llm-template.yaml bears on our pod. Its command is left out, as ours must replace it."""
    mounts = {"home": "/home", "dshm": "/dev/shm", "model-cache": "/models", "tls-certs": "/var/run/kserve/tls"}
    mounts |= {"tmp-dir": "/tmp"} if release.preset_tmp else {}
    sources = {
        "dshm": {"emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}},
        "tls-certs": {"secret": {"secretName": f"{name}-kserve-self-signed-certs"}},
    }
    probe = {"httpGet": {"path": "/health", "port": 8000, "scheme": "HTTPS" if release.llm_tls else "HTTP"}}
    container = {
        "name": "main",
        "env": [{"name": "HOME", "value": "/home"}, {"name": "HF_HUB_CACHE", "value": "/models"}],
        "volumeMounts": [{"name": volume, "mountPath": path} for volume, path in mounts.items()],
        **dict.fromkeys(("startupProbe", "readinessProbe", "livenessProbe"), probe),
    }
    volumes = [{"name": volume, **sources.get(volume, {"emptyDir": {}})} for volume in mounts]
    return {"containers": [container], "volumes": volumes}


def llm_worker(service, release):
    """config_merge.go: the service over the preset, and all of it through the template."""
    metadata, spec = service["metadata"], service["spec"]
    values = {
        "Spec": {"Model": {"Name": spec["model"]["name"]}},
        "ObjectMeta": {"Name": metadata["name"], "Namespace": metadata["namespace"]},
        "GlobalConfig": {} if release.llm_tls is None else {"EnableTLS": release.llm_tls},
    }
    labels = {
        "app.kubernetes.io/name": metadata["name"],
        "app.kubernetes.io/component": "llminferenceservice-workload",
        "app.kubernetes.io/part-of": "llminferenceservice",
    }
    pod = fill(merge(_preset(release, metadata["name"]), spec["template"]), values)
    return {"metadata": {"labels": labels}, "spec": pod}
