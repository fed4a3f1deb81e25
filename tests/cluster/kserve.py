"""Stands in for KServe's controller: merges a ServingRuntime and an InferenceService by its Standard-mode rules."""

import json

# Kubernetes merges these lists item by item, on these keys, and replaces any other list.
MERGE_KEYS = {"env": "name", "volumes": "name", "volumeMounts": "mountPath", "ports": "containerPort"}
FROM_RUNTIME = ("affinity", "imagePullSecrets", "nodeSelector", "schedulerName", "tolerations", "volumes")
NOT_FOR_THE_POD = ("autoScaling", "deploymentStrategy", "maxReplicas", "minReplicas", "model", "timeout")
NOT_FOR_THE_CONTAINER = ("modelFormat", "name", "runtime", "storageUri")


def merge(base, patch, field=None):
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {name: merge(base.get(name), value, name) for name, value in patch.items()}
    if base and field in MERGE_KEYS:
        return list(merge(*({item[MERGE_KEYS[field]]: item for item in items} for items in (base, patch))).values())
    return patch


def without(mapping, names):
    return {name: value for name, value in mapping.items() if name not in names}


def pod(service, runtime, model_volume):
    """Return the pod template. `model_volume` takes the place of KServe's storage initializer."""
    name, predictor = service["metadata"]["name"], service["spec"]["predictor"]
    model, spec = predictor["model"], runtime["spec"]
    assert model["runtime"] == runtime["metadata"]["name"]
    assert model["modelFormat"]["name"] in [supported["name"] for supported in spec["supportedModelFormats"]]

    [base] = [container for container in spec["containers"] if container["name"] == "kserve-container"]
    container = merge(base, without(model, NOT_FOR_THE_CONTAINER)) | {"args": base["args"] + model.get("args", [])}
    container = merge(container, {"volumeMounts": [{"name": "model", "mountPath": "/mnt/models", "readOnly": True}]})
    container = json.loads(json.dumps(container).replace("{{.Name}}", name))

    merged = merge({field: spec[field] for field in FROM_RUNTIME if field in spec}, without(predictor, NOT_FOR_THE_POD))
    merged = merge(merged, {"containers": [container], "volumes": [{"name": "model", **model_volume}]})
    labels = spec["labels"] | service["metadata"]["labels"] | {"serving.kserve.io/inferenceservice": name}
    annotations = spec["annotations"] | service["metadata"]["annotations"]
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": merged}


def workload(service, runtime, models):
    """Return the Deployment, and a volume on which hf://ORG/NAME is the folder models/ORG/NAME."""
    metadata, predictor = service["metadata"], service["spec"]["predictor"]
    name, volume = f"{metadata['name']}-predictor", metadata["uid"]
    owner = {"apiVersion": service["apiVersion"], "kind": service["kind"], "name": metadata["name"], "uid": volume}
    owned = {"name": name, "namespace": metadata["namespace"], "ownerReferences": [owner]}
    access, size = {"accessModes": ["ReadOnlyMany"]}, {"storage": "1Gi"}
    folder = {"path": str(models / predictor["model"]["storageUri"].removeprefix("hf://"))}
    deployment = {
        "replicas": predictor["minReplicas"],
        "strategy": predictor["deploymentStrategy"],
        "selector": {"matchLabels": {"serving.kserve.io/inferenceservice": metadata["name"]}},
        "template": pod(service, runtime, {"persistentVolumeClaim": {"claimName": name}}),
    }
    rows = [
        ("v1", "PersistentVolume", {"name": volume}, access | {"capacity": size, "hostPath": folder}),
        ("v1", "PersistentVolumeClaim", owned, access | {"resources": {"requests": size}, "volumeName": volume}),
        ("apps/v1", "Deployment", owned, deployment),
    ]
    return [dict(zip(("apiVersion", "kind", "metadata", "spec"), row)) for row in rows]
