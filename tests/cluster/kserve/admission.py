"""KServe's webhooks: the rules for a service, and the containers that they add to a pod."""

import base64
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.cluster import api
from tests.cluster.kserve import pods, releases
from tests.cluster.stores import PUBLIC_HUB

MODE = "serving.kserve.io/deploymentMode"
PORT = 7443


class Denied(Exception):
    pass


def admit_service(service, old, release):
    """inference_service_defaults.go, then inference_service_validation.go."""
    annotations = service["metadata"].setdefault("annotations", {})
    if release.renames_mode and annotations.get(MODE) == "RawDeployment":
        annotations[MODE] = "Standard"
    mode, earlier = annotations.get(MODE), (old or {}).get("status", {}).get("deploymentMode")
    if earlier and mode and mode != earlier:
        raise Denied(f"update rejected: deploymentMode cannot be changed from '{earlier}' to '{mode}'")
    if not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", service["metadata"]["name"]):
        raise Denied("invalid InferenceService name")
    scaler = annotations.get("serving.kserve.io/autoscalerClass", "hpa")
    if scaler not in ("hpa", "external", "keda", "none"):
        raise Denied(f"[{scaler}] is not a supported autoscaler class type")
    predictor = service["spec"]["predictor"]
    if mode != release.mode and "deploymentStrategy" in predictor:
        raise Denied("customizing deploymentStrategy is only supported for raw deployment mode")
    if predictor.get("minReplicas", 1) > (predictor.get("maxReplicas") or 1 << 30):
        raise Denied("MinReplicas cannot be greater than MaxReplicas")
    for metric in predictor.get("autoScaling", {}).get("metrics", []) if scaler == "keda" else []:
        if not (metric["external"]["metric"].get("query") and metric["external"]["target"].get("value")):
            raise Denied("the query and the target threshold value should not be empty")


def attach_storage(spec, uri):
    """storage_initializer_injector.go and utils/storage.go. No container that they add has a securityContext."""
    scheme, _, place = uri.partition("://")
    server, mount = spec["containers"][0], {"name": "kserve-provision-location", "mountPath": "/mnt/models"}
    volume = {"name": mount["name"], "emptyDir": {}}
    if scheme == "pvc":
        claim, _, folder = place.partition("/")
        volume = {"name": "kserve-pvc-source", "persistentVolumeClaim": {"claimName": claim}}
        mount |= {"name": volume["name"], "subPath": folder}
    elif scheme == "oci":
        mount["mountPath"] = "/mnt"
        car = {"image": place, "resources": {"limits": {"cpu": "10m", "memory": "15Mi"}}}
        link = "ln -sf /proc/$$$$/root/models /mnt/models && sleep infinity"
        spec["containers"].append(car | {"name": "modelcar", "args": ["sh", "-c", link], "volumeMounts": [mount]})
        spec.setdefault("initContainers", []).append(car | {"name": "modelcar-init", "args": ["ls", "/models"]})
        spec["shareProcessNamespace"] = True
        server["env"].append({"name": "MODEL_INIT_MODE", "value": "async"})
    else:
        initializer = {
            "name": "storage-initializer",
            "image": releases.INITIALIZER,
            "args": [uri, "/mnt/models"],
            "env": [{"name": "HF_ENDPOINT", "value": PUBLIC_HUB}],  # as an administrator names a mirror
            "resources": {"requests": {"cpu": "100m", "memory": "100Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [mount],
        }
        spec.setdefault("initContainers", []).append(initializer)
    server["volumeMounts"].append(mount | {"readOnly": scheme != "oci"})
    spec["volumes"].append(volume)


def admit_pod(pod, _old, release):
    if pods.SERVICE_LABEL in pod["metadata"].get("labels", {}) and pods.SOURCE in pod["metadata"].get(
        "annotations", {}
    ):
        attach_storage(pod["spec"], pod["metadata"]["annotations"][pods.SOURCE])
    # Not KServe's: OpenShift's restricted-v2 fills in what a container leaves out.
    for container in (pod["spec"]["containers"] + pod["spec"].get("initContainers", [])) * release.is_rhoai:
        usual = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        user = {"runAsUser": 1000990000, "runAsGroup": 0}
        container["securityContext"] = usual | user | container.get("securityContext", {})


class Webhook(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        item = request["object"]
        try:
            admit = admit_pod if item["kind"] == "Pod" else admit_service
            admit(item, request.get("oldObject"), releases.installed())
            patch = [{"op": "replace", "path": f"/{part}", "value": item[part]} for part in ("metadata", "spec")]
            encoded = base64.b64encode(json.dumps(patch).encode()).decode()
            response = {"allowed": True, "patchType": "JSONPatch", "patch": encoded}
        except Denied as denial:
            response = {"allowed": False, "status": {"code": 403, "message": str(denial)}}
        body = json.dumps(review | {"response": response | {"uid": request["uid"]}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def listen():
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Webhook)
    server.socket = api.tls_context().wrap_socket(server.socket, server_side=True)
    authority = base64.b64encode((api.folder() / "test.crt").read_bytes()).decode()
    rules = [(api.KSERVE, "v1beta1", "inferenceservices", ["CREATE", "UPDATE"]), ("", "v1", "pods", ["CREATE"])]
    webhook = {
        "name": "stand-in.kserve.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": {"url": f"https://127.0.0.1:{PORT}/", "caBundle": authority},
        "rules": [{"apiGroups": [g], "apiVersions": [v], "resources": [r], "operations": o} for g, v, r, o in rules],
    }
    api.make("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "kserve", webhooks=[webhook])
    return server
