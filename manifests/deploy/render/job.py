"""The Job of `make precompile`."""

from manifests.deploy import flags
from manifests.deploy.cluster import Object
from manifests.deploy.platforms import INITIALIZER
from manifests.deploy.render import kustomize
from manifests.deploy.render.service import customize
from manifests.deploy.render.workload import LABEL, OWNER, Workload, without_cards
from manifests.deploy.settings import Settings
from manifests.deploy.storage import Access

SAME_AS_SERVICE = (
    "automountServiceAccountToken",
    "enableServiceLinks",
    "imagePullSecrets",
    "initContainers",
    "securityContext",
)


def name_for(settings: Settings) -> str:
    return f"{settings.name}-precompile"


def objects_of(settings: Settings, access: Access, initializer: str = INITIALIZER) -> list[Object]:
    """The compile cache's claim, and a Job whose pod is the service's, with no card, probe or port."""
    objects = kustomize.example(settings, "compile-cache")
    workload = Workload.of(objects)
    words = customize(workload, settings, access, initializer)
    assert workload.runtime
    base, model, runtime = workload.base, workload.container, workload.runtime["spec"]
    container = {key: base[key] for key in ("name", "image", "securityContext", "terminationMessagePolicy")} | {
        # bash reads BASH_ENV, by which the image sources IBM's set-up.
        "command": ["/bin/bash", "-c", 'exec vllm-spyre precompile "$@"', "--"],
        "args": [base["args"][0], *map(flags.past_kubelet, words)],
        "env": base["env"] + model["env"],
        "volumeMounts": base["volumeMounts"] + model["volumeMounts"],
        "resources": without_cards(model["resources"]),
    }
    pod = {key: workload.pod[key] for key in SAME_AS_SERVICE if key in workload.pod} | {
        "restartPolicy": "Never",
        "nodeSelector": runtime["nodeSelector"],
        "containers": [container],
        "volumes": runtime["volumes"] + workload.pod["volumes"],
    }
    name = name_for(settings)
    template: Object = {"metadata": {}, "spec": pod}
    if uri := model.get("storageUri"):  # by these two, KServe's pod webhook attaches the model as it does for a service
        template["metadata"]["labels"] = {"serving.kserve.io/inferenceservice": name}
        template["metadata"]["annotations"] = {"internal.serving.kserve.io/storage-initializer-sourceuri": uri}
    # It goes by itself if nobody is left to remove it.
    limits = {"backoffLimit": 0, "activeDeadlineSeconds": settings.wait_seconds or 1, "ttlSecondsAfterFinished": 86400}
    metadata = {"name": name, "namespace": settings.namespace, "labels": LABEL | {OWNER: settings.name}}
    [claim] = [item for item in objects if item["kind"] == "PersistentVolumeClaim"]
    claim["metadata"]["labels"] = LABEL
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": limits | {"template": template}}
    return [claim, job]
