"""KServe's controllers: a Deployment and a Service for each service, and its status. Also volumes for claims."""

import json

from tests.cluster import api
from tests.cluster.kserve import admission, pods

_written = {}  # what was last applied, by its place and its owner


def _write(item, owner, subresource=""):
    key, text = (api.path_of(item), subresource, owner["metadata"]["uid"]), json.dumps(item)
    if _written.get(key) != text:
        answer = api.apply(item, subresource)
        if not answer.ok:
            raise ValueError(answer.json()["message"])
        _written[key] = text


def _write_owned(service, version, kind, name, labels, **fields):
    metadata = service["metadata"]
    owner = {key: service[key] for key in ("apiVersion", "kind")} | {key: metadata[key] for key in ("name", "uid")}
    owned = {"name": name, "namespace": metadata["namespace"], "labels": labels}
    owned["ownerReferences"] = [owner | {"controller": True, "blockOwnerDeletion": True}]
    _write({"apiVersion": version, "kind": kind, "metadata": owned, **fields}, service)


def _write_status(service, ready, **status):
    conditions = [{"type": kind, **ready} for kind in ("PredictorReady", "Ready")]
    metadata = {key: service["metadata"][key] for key in ("name", "namespace")}
    status["conditions"] = [*conditions, {"type": "Stopped", "status": "False"}]
    item = {"apiVersion": service["apiVersion"], "kind": service["kind"], "metadata": metadata, "status": status}
    _write(item, service, "/status")


def _deploy(service, name, template, selector, **spec):
    """Return the service's Ready condition, as inference_service_status.go takes it from the Deployment."""
    labels = template["metadata"]["labels"]
    spec |= {"selector": {"matchLabels": selector}, "template": template}
    _write_owned(service, "apps/v1", "Deployment", name, labels, spec=spec)
    ports = [{"port": 80, "targetPort": 8000}]
    _write_owned(service, "v1", "Service", name, labels, spec={"selector": selector, "ports": ports})
    deployment = api.get("apps/v1", "Deployment", service["metadata"]["namespace"], name) or {"status": {}}
    conditions = {condition["type"]: condition for condition in deployment["status"].get("conditions", [])}
    if failure := conditions.get("ReplicaFailure"):
        return {"status": "False", "reason": failure["reason"], "message": failure["message"]}
    return {key: conditions.get("Available", {}).get(key, "Unknown") for key in ("status", "reason")}


def _outside_url(service, selector, scheme="http"):
    """There is no router or gateway, so a pod's own address stands for theirs."""
    for pod in api.get("v1", "Pod", service["metadata"]["namespace"]):
        if selector.items() <= pod["metadata"].get("labels", {}).items() and "deletionTimestamp" not in pod["metadata"]:
            return f"{scheme}://{pod['status'].get('podIP')}:8000"
    return f"{scheme}://nowhere.test"


def reconcile(service, release):
    metadata, predictor = service["metadata"], service["spec"]["predictor"]
    name, selector = f"{metadata['name']}-predictor", {pods.SERVICE_LABEL: metadata["name"]}
    status = {"deploymentMode": release.mode}
    runtime = api.get(f"{api.KSERVE}/v1alpha1", "ServingRuntime", metadata["namespace"], predictor["model"]["runtime"])
    if not runtime:
        failure = {"reason": "RuntimeNotRecognized", "message": "Waiting for runtime to become available"}
        status["modelStatus"] = {"transitionStatus": "InvalidSpec", "lastFailureInfo": failure}
        return _write_status(service, {"status": "Unknown"}, **status)
    try:
        template = pods.predictor(service, runtime, release)
        spec = {"replicas": predictor["minReplicas"], "strategy": predictor["deploymentStrategy"]}
        ready = _deploy(service, name, template, selector, **spec)
    except ValueError as error:
        ready = {"status": "False", "reason": "ReconcileFailed", "message": str(error)}
    inside = f"http://{name}.{metadata['namespace']}.svc.cluster.local"
    is_exposed = metadata["labels"]["networking.kserve.io/visibility"] == "exposed"
    url = _outside_url(service, selector) if is_exposed else inside
    _write_status(service, ready, url=url, address={"url": inside}, **status)


def reconcile_llm(service, release):
    """Neither llm-d's scheduler nor the gateway is made."""
    name, spec = service["metadata"]["name"], service["spec"]
    certificate = {f"tls.{end}": (api.folder() / f"test.{end}").read_text() for end in ("crt", "key")}
    _write_owned(service, "v1", "Secret", f"{name}-kserve-self-signed-certs", {}, stringData=certificate)
    template = llm_pod(service, release)
    selector = template["metadata"]["labels"]
    ready = _deploy(service, f"{name}-kserve", template, selector, replicas=spec["replicas"])
    _write_status(service, ready, url=_outside_url(service, selector, "https" if release.llm_tls else "http"))


def llm_pod(service, release):
    """workload_storage.go: here the controller attaches the storage, and no webhook."""
    template = pods.llm_worker(service, release)
    if service["spec"].get("storageInitializer", {}).get("enabled", True):
        admission.attach_storage(template["spec"], service["spec"]["model"]["uri"])
    return template


def provide(claim):
    """Not KServe's: a folder for each claim. The claim `models` has what the hub has."""
    metadata = claim["metadata"]
    if claim["status"].get("phase") == "Pending" and "storageClassName" not in claim["spec"]:
        folder = api.folder() / ("models" if metadata["name"] == "models" else f"volumes/{metadata['uid']}")
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o777)
        spec = {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "claimRef": {key: metadata[key] for key in ("name", "namespace", "uid")},
            "hostPath": {"path": str(folder)},
        }
        api.make("v1", "PersistentVolume", metadata["uid"], spec=spec)
