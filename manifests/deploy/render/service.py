"""A service, with its own name, size, flags and runtime."""

import hashlib
import json
import re

from manifests.deploy import Refused, flags
from manifests.deploy.cluster import Object, name_of
from manifests.deploy.platforms import INITIALIZER, MODE, Platform
from manifests.deploy.render import kustomize, weights
from manifests.deploy.render.workload import KEY_SECRET, LABEL, OWNER, PREFIX, REVISION, USES, Workload, is_card
from manifests.deploy.settings import Settings
from manifests.deploy.storage import Access


def components(settings: Settings, platform: Platform) -> set[str]:
    if "llm-d" in settings.components and not platform.llm_d:
        raise Refused(
            f"{platform.name} cannot run llm-d, which needs LLMInferenceService v1alpha2: KServe 0.17 or OpenShift AI "
            "3.4, with the LLM controller. Leave llm-d out of COMPONENTS."
        )
    return settings.components | (set() if platform.has_proxy else {"api-key"})


def objects_of(settings: Settings, platform: Platform, access: Access, initializer: str = INITIALIZER) -> list[Object]:
    """One service and all that it needs, but for Secrets. The service is last, so that KServe finds its runtime."""
    chosen = components(settings, platform)
    if "llm-d" not in chosen:
        settings.require_short_host_name()
    if not chosen & {"llm-d", "api-key"} and len(settings.name) > platform.longest_guarded_name:
        raise Refused(f"Shorten NAME to {platform.longest_guarded_name} characters, the most that this proxy takes.")
    objects = kustomize.example(settings, *chosen)
    workload = Workload.of(objects)
    words = customize(workload, settings, access, initializer)
    workload.container["args"] = list(map(flags.literal, words))
    served_name = flags.value(words, flags.SERVED_NAME) or settings.name
    if workload.runtime:
        workload.service["metadata"]["annotations"][MODE] = platform.mode
        _scale(workload.pod, settings, platform, served_name)
    else:
        _route(workload.service["spec"], settings, served_name)
    workload.container["env"].append({"name": REVISION, "value": _revision(workload, access)})

    for item in objects:
        item["metadata"].setdefault("labels", {}).update(LABEL)
    objects.sort(key=lambda item: item is workload.service)
    uses = [f"{item['kind']}/{name_of(item)}" for item in objects[:-1]]
    uses += [f"Secret/{KEY_SECRET}"] * ("api-key" in chosen) + [f"Secret/{access.secret}"] * bool(access.values)
    # KServe copies an InferenceService's annotations to its pods, where a change to this list would restart them.
    (workload.runtime or workload.service)["metadata"]["annotations"][USES] = ",".join(uses)
    return objects


def customize(workload: Workload, settings: Settings, access: Access, initializer: str) -> list[str]:
    """Apply all that a service and its precompile Job have in common. Return the server's flags, as plain text."""
    workload.service["metadata"]["name"] = settings.name
    workload.base["image"] = settings.get("IMAGE")
    if workload.runtime:
        metadata = workload.runtime["metadata"]
        metadata["name"] = workload.container["runtime"] = f"{PREFIX}-{settings.name}"
        metadata["labels"][OWNER] = settings.name
        # No other service may pick it: it may name a model, and it goes with its own.
        workload.runtime["spec"]["supportedModelFormats"][0]["autoSelect"] = False
    if secret := settings.get("PULL_SECRET", ""):
        workload.pod["imagePullSecrets"] = [{"name": secret}]

    cards = settings.get("CARDS", "")
    if cards and settings.overlay == "cpu":
        raise Refused(f"OVERLAY=cpu uses no CARDS. For several processes, put {flags.RANKS} in FLAGS.")
    inherited = [] if settings.is_own_model else workload.container["args"]
    words, ranks = flags.with_cards(inherited, flags.read(settings.text("FLAGS")), cards)
    _size(workload.container["resources"], settings, ranks)
    return weights.attach(workload, settings, access, initializer) + words


def _size(resources: Object, settings: Settings, ranks: int) -> None:
    for name in filter(is_card, resources["limits"]):
        resources["limits"][name] = str(ranks)
    for name, setting in (("cpu", "CPUS"), ("memory", "MEMORY")):
        if amount := settings.get(setting, ""):
            resources["requests"][name] = resources["limits"][name] = amount
    if disk := settings.get("DISK", ""):
        resources["requests"]["ephemeral-storage"] = disk


def _scale(predictor: Object, settings: Settings, platform: Platform, served_name: str) -> None:
    predictor["minReplicas"] = int(settings.get("REPLICAS", "1"))
    predictor["maxReplicas"] = max(predictor["minReplicas"], predictor["maxReplicas"])
    if scaling := predictor.get("autoScaling"):
        metric = scaling["metrics"][0]["external"]["metric"]
        # Two services may serve under one name, so the query has the label that our ServiceMonitor adds.
        selector = f'model_name={json.dumps(served_name, ensure_ascii=False)},inference_service="{settings.name}"'
        metric["query"] = metric["query"].replace(f'model_name="{settings.example}"', selector)
        if not platform.scaling_behavior:
            del scaling["behavior"]


def _route(spec: Object, settings: Settings, served_name: str) -> None:
    # llm-d's router sends requests by this name. The template writes it into the command's JSON as it is.
    if not re.fullmatch(r"[\w./:@+-]+", served_name):
        raise Refused(f"With llm-d, {flags.SERVED_NAME} may hold only letters, digits and . / : @ + - _")
    spec["model"]["name"] = served_name
    spec["replicas"] = int(settings.get("REPLICAS", str(spec["replicas"])))


def _revision(workload: Workload, access: Access) -> str:
    """Only what makes the pod goes into it, so that a change to anything else costs no compile."""
    scaling = ("minReplicas", "maxReplicas", "autoScaling", "deploymentStrategy")
    pod = {key: value for key, value in workload.pod.items() if key not in scaling}
    if workload.runtime:
        rest = [workload.runtime["spec"], workload.service["metadata"]["labels"]]
    else:
        rest = [workload.service["spec"]["model"]]
    return "r" + hashlib.sha256(json.dumps([pod, rest, access.version], sort_keys=True).encode()).hexdigest()[:12]
