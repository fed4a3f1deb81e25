"""The template and the hardware profile for OpenShift AI's dashboard."""

from manifests.deploy import Refused
from manifests.deploy.cluster import Object
from manifests.deploy.platforms import Platform
from manifests.deploy.render import kustomize
from manifests.deploy.settings import MANIFESTS, Settings


def objects_of(settings: Settings, platform: Platform) -> list[Object]:
    if settings.overlay == "cpu":
        raise Refused("The dashboard's template is for cards: choose a spyre OVERLAY.")
    if not platform.has_proxy:
        raise Refused(f"{platform.name} has no OpenShift AI dashboard. Use `make deploy`.")
    top = {
        "namespace": settings.namespace,
        "components": [MANIFESTS / "overlays" / settings.overlay, MANIFESTS / "dashboard"],
    }
    kinds = {item["kind"]: item for item in kustomize.build(top)}
    spec = kinds["Template"]["objects"][0]["spec"]
    spec["containers"][0]["image"] = settings.get("IMAGE")
    if secret := settings.get("PULL_SECRET", ""):
        spec["imagePullSecrets"] = [{"name": secret}]
    if not platform.runtime_scheduler:
        del spec["schedulerName"]
    kinds["HardwareProfile"]["apiVersion"] = f"infrastructure.opendatahub.io/{platform.profile_version}"
    return [kinds["Template"], kinds["HardwareProfile"]]
