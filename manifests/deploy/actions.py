"""The make targets that print or change what is in a cluster."""

import json
import secrets
from dataclasses import replace

from manifests.deploy import Refused, clients, cluster, platforms, storage, watch
from manifests.deploy.cluster import LLM_SERVICE, SERVICE, Namespace, Object, annotations_of, name_of
from manifests.deploy.render import dashboard, job, service, weights
from manifests.deploy.render.workload import KEY_SECRET, LABEL, LLM, OWNER, PREFIX, USES, download_secret
from manifests.deploy.settings import Settings
from manifests.deploy.storage import Access

OURS = ",".join(f"{name}={value}" for name, value in LABEL.items())
WITH_PODS = "--cascade=foreground"  # wait until the pods are gone too
# All that a service can use, but for the compile cache's claim, which is costly to fill again.
USABLE = [
    "servingruntimes.serving.kserve.io",
    "servicemonitors.monitoring.coreos.com",
    "prometheusrules.monitoring.coreos.com",
    "triggerauthentications.keda.sh",
    "networkpolicies.networking.k8s.io",
    "roles.rbac.authorization.k8s.io",
    "rolebindings.rbac.authorization.k8s.io",
    "configmaps",
    "serviceaccounts",
    "services",
    "secrets",
]


def print_manifests(settings: Settings) -> None:
    platform = platforms.named(settings)
    access = storage.from_settings(settings, weights.storage_uri(settings), download_secret(settings))
    text = cluster.to_yaml(service.objects_of(settings, platform, access))
    needed = {KEY_SECRET: ["key"]} if "api-key" in service.components(settings, platform) else {}
    for name, keys in (needed | {access.secret: sorted(access.values)}).items():
        if keys:
            print(f"# This needs the Secret {name}, which holds: {', '.join(keys)}.")
    print(text, end="")


def deploy(settings: Settings) -> None:
    namespace, uri, seconds = Namespace(settings.namespace), weights.storage_uri(settings), settings.wait_seconds
    access = storage.from_settings(settings, uri, download_secret(settings))
    platform = platforms.detect()
    draft = service.objects_of(settings, platform, access)  # a wrong setting is refused before anything is made
    _require_kinds(draft)
    namespace.create()
    if draft[-1]["kind"] != LLM:
        platform = replace(platform, mode=platforms.accepted_mode(namespace, draft[-1]))
    access = storage.from_cluster(namespace, access, uri, access.secret)
    namespace.run("apply", "--dry-run=server", objects=service.objects_of(settings, platform, access))

    if "api-key" in service.components(settings, platform) and not namespace.find("secret", KEY_SECRET):
        namespace.write_secret({"name": KEY_SECRET, "labels": LABEL}, {"key": secrets.token_hex(32)})
    access = _store(namespace, access, settings)
    objects = service.objects_of(settings, platform, access, _initializer(uri))
    ours = objects[-1]
    # With llm-d added or dropped, the service of the other kind would keep the cards.
    earlier = _named(namespace, settings.name)
    namespace.delete([old for old in earlier if old["kind"] != ours["kind"]], WITH_PODS)
    watch.retry_failures(namespace, ours)
    namespace.apply(objects)
    _prune(namespace, settings.name)
    try:
        serving = watch.until_serving(namespace, ours, seconds)
    except Refused as refusal:
        way_back = f"\n{settings.name} may be down now. To go back, run your last `make deploy` that worked."
        raise Refused(f"{refusal}{way_back if earlier else ''}") from None
    clients.print_how_to_call(namespace, *serving)


def _require_kinds(objects: list[Object]) -> None:
    served = cluster.kubectl("api-versions").split()
    for item in objects:
        if item["apiVersion"] not in served:
            raise Refused(f"This cluster has no {item['kind']} ({item['apiVersion']}). Install it, or trim COMPONENTS.")


def _store(namespace: Namespace, access: Access, settings: Settings) -> Access:
    if not access.values:
        return access
    secret = namespace.write_secret({"name": access.secret, "labels": LABEL | {OWNER: settings.name}}, access.values)
    return replace(access, version=f"{access.version}/{secret['metadata']['resourceVersion']}")


def _initializer(uri: str) -> str:
    runs = storage.scheme_of(uri) not in ("hf", *storage.MOUNTED)
    return platforms.initializer_image() if runs else platforms.INITIALIZER


def precompile(settings: Settings) -> None:
    """Fill the compile cache. The service, which may be serving, is not touched."""
    if settings.overlay == "cpu":
        raise Refused("The CPU compiles nothing. Precompile for a spyre OVERLAY.")
    if "compile-cache" not in settings.components:
        raise Refused("Add compile-cache to COMPONENTS, here and for `make deploy`: it is the volume to fill.")
    namespace, uri, name = Namespace(settings.namespace), weights.storage_uri(settings), job.name_for(settings)
    access = storage.from_settings(settings, uri, f"{PREFIX}-{name}")
    job.objects_of(settings, access)  # a wrong setting is refused before anything is made
    namespace.create()
    access = storage.from_cluster(namespace, access, uri, download_secret(settings))
    claim, wanted = job.objects_of(settings, access, _initializer(uri))
    namespace.delete([wanted], WITH_PODS)
    namespace.apply([claim])
    made = json.loads(namespace.run("create", "--output=json", objects=[wanted]))
    if access.values:
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": made["metadata"]["uid"]}
        namespace.write_secret({"name": access.secret, "ownerReferences": [owner]}, access.values)
    try:
        watch.until_compiled(namespace, made, settings.wait_seconds)
    except Refused as refusal:
        raise Refused(f"{refusal}\nThe Job {name} stays, with its log, until the next `make precompile`.") from None
    namespace.delete([wanted], WITH_PODS)
    print(f"The compile cache is filled. Run `make deploy` with the same settings to use it for {settings.name}.")


def undeploy(settings: Settings) -> None:
    """Remove the service, and all that no other service uses."""
    namespace = Namespace(settings.namespace)
    named = _named(namespace, settings.name)
    namespace.delete(named + namespace.get("jobs", f"--selector={OWNER}={settings.name}"))
    if not named:
        print(f"{namespace.name} has no service {settings.name}.")
    _prune(namespace, settings.name)
    if left := [name_of(item) for item in _services(namespace) if _is_ours(item)]:
        print(f"Still deployed in {namespace.name}, with all that they use: {', '.join(left)}.")
    if claims := namespace.get("persistentvolumeclaims", f"--selector={OURS}"):
        print(f"The compile cache stays, in the claim {name_of(claims[0])}.")


def _services(namespace: Namespace) -> list[Object]:
    kinds = cluster.served_kinds(SERVICE, LLM_SERVICE)
    found = namespace.get(",".join(kinds)) if kinds else []
    return [item for item in found if "deletionTimestamp" not in item["metadata"]]


def _is_ours(item: Object) -> bool:
    return LABEL.items() <= item["metadata"].get("labels", {}).items()


def _named(namespace: Namespace, name: str) -> list[Object]:
    return [item for item in _services(namespace) if name_of(item) == name and _is_ours(item)]


def _prune(namespace: Namespace, name: str) -> None:
    objects = namespace.get(",".join(cluster.served_kinds(*USABLE)), f"--selector={OURS}")
    namespace.delete(unused(objects, _services(namespace), name))


def unused(objects: list[Object], services: list[Object], name: str) -> list[Object]:
    """Of the objects that the service `name` has to itself or may share, those that no service needs."""
    runtimes = {name_of(item): item for item in objects if item["kind"] == "ServingRuntime"}
    used, needs_all = set(), False
    for each in services:
        runtime = each["spec"].get("predictor", {}).get("model", {}).get("runtime") or ""
        runtime = runtime or each.get("status", {}).get("servingRuntimeName", "")
        uses = annotations_of(runtimes.get(runtime, each)).get(USES)
        used |= {f"ServingRuntime/{runtime}", *(uses or "").split(",")}
        # A service of version 0.1.0, or one from kustomize alone, does not say what it needs.
        needs_all |= uses is None and _is_ours(each)

    def is_unused(item: Object) -> bool:
        owner = item["metadata"]["labels"].get(OWNER)
        # What KServe makes for a service has the service's labels too.
        is_made_here = name_of(item).startswith(PREFIX) and not item["metadata"].get("ownerReferences")
        may_go = owner == name if owner else not needs_all
        return is_made_here and may_go and f"{item['kind']}/{name_of(item)}" not in used

    return list(filter(is_unused, objects))


def add_to_dashboard(settings: Settings) -> None:
    platform = platforms.detect()
    Namespace(settings.namespace).apply(dashboard.objects_of(settings, platform))
    if not platform.runtime_scheduler:
        print("In this release a runtime cannot name a scheduler.", end=" ")
        print("Set spec.predictor.schedulerName to spyre-scheduler in each service that the dashboard creates.")
