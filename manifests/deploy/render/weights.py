"""How the weights get into the pod."""

from manifests.deploy import Refused, flags, storage
from manifests.deploy.cluster import Object
from manifests.deploy.render import kustomize
from manifests.deploy.render.workload import Workload, without_cards
from manifests.deploy.settings import Settings
from manifests.deploy.storage import Access

MODELS, HUB_CACHE = "/mnt/models", "/var/cache/hub"


def storage_uri(settings: Settings) -> str:
    example = Workload.of(kustomize.example(settings))
    return settings.storage_uri or str(example.container["storageUri"])


def attach(workload: Workload, settings: Settings, access: Access, initializer: str) -> list[str]:
    """KServe's own initializer has 1Gi, takes no proxy and breaks `restricted`, so it is the last resort."""
    uri, container, spec = storage_uri(settings), workload.container, workload.service["spec"]
    scheme = storage.scheme_of(uri)
    needs_ours = access.env() or settings.get("DOWNLOAD_IMAGE", "")
    by_kserve = scheme in storage.MOUNTED or (scheme != "hf" and not needs_ours)
    if workload.runtime:
        container["storageUri"] = uri
        if not by_kserve:
            del container["storageUri"]
    else:
        if by_kserve and scheme not in (*storage.MOUNTED, "s3"):
            raise Refused(f"llm-d cannot download from {scheme}://. Set DOWNLOAD_IMAGE, or use another STORAGE_URI.")
        spec["model"]["uri"] = flags.past_template(uri)
        spec["storageInitializer"] = {"enabled": by_kserve}
    if by_kserve:
        return []

    # Weights that fit in memory fit in a volume of that size.
    volume = {"emptyDir": {"sizeLimit": settings.get("DISK", container["resources"]["limits"]["memory"])}}
    if scheme == "hf":
        return _download_in_server(workload, uri, access, volume)
    downloader = {
        "name": "download",
        "image": settings.get("DOWNLOAD_IMAGE", initializer),
        # KServe's template reads the whole of an LLMInferenceService, and only the server of any other.
        "args": [flags.past_kubelet(uri) if workload.runtime else flags.literal(uri), MODELS],
        # It runs before the server, so it can have the server's share for nothing.
        "resources": without_cards(container["resources"]),
        "securityContext": workload.base["securityContext"],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    access.grant(downloader, workload.pod)
    storage.mount(downloader, workload.pod, "download-tmp", "/tmp", {"emptyDir": {}})
    for user in (downloader, container):
        storage.mount(user, workload.pod, "model", MODELS, volume)
    workload.pod["initContainers"] = [downloader]
    return []


def _download_in_server(workload: Workload, uri: str, access: Access, volume: Object) -> list[str]:
    repository, _, revision = uri.removeprefix("hf://").removesuffix("/").partition(":")
    place = workload.base["args" if workload.runtime else "command"]
    place[place.index(MODELS)] = repository
    workload.base["env"] = [item for item in workload.base["env"] if item["name"] != "HF_HUB_OFFLINE"]
    variables = {"HF_HUB_CACHE": HUB_CACHE, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    workload.container["env"] += [{"name": name, "value": value} for name, value in variables.items()]
    storage.mount(workload.container, workload.pod, "model", HUB_CACHE, volume)
    access.grant(workload.container, workload.pod)
    return [f"--revision={revision}"] if revision else []
