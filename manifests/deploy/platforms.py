"""What a release of KServe or OpenShift AI takes: by its name, or by asking the cluster."""

import json
from contextlib import suppress
from dataclasses import dataclass

from manifests.deploy import Refused
from manifests.deploy.cluster import Namespace, Object, annotations_of, kubectl
from manifests.deploy.settings import Settings

MODE = "serving.kserve.io/deploymentMode"
OLD_MODE, NEW_MODE = "RawDeployment", "Standard"  # two names for a plain Deployment
INITIALIZER = "docker.io/kserve/storage-initializer:v0.20.0"
CONTROLLER_NAMESPACES = ("redhat-ods-applications", "opendatahub", "kserve")


@dataclass(frozen=True)
class Platform:
    name: str
    mode: str
    has_proxy: bool  # only Open Data Hub and OpenShift AI act on the enable-auth annotation
    llm_d: bool = True
    runtime_scheduler: bool = True  # a ServingRuntime has schedulerName
    scaling_behavior: bool = True  # an InferenceService has autoScaling.behavior
    longest_guarded_name: int = 63  # of a service behind the proxy
    profile_version: str = "v1"  # of a HardwareProfile


SHORT_NAME = 36  # before OpenShift AI 3.5, KServe names a volume of its proxy after the service
OLD_RHOAI: Object = {"runtime_scheduler": False, "scaling_behavior": False, "longest_guarded_name": SHORT_NAME}
RELEASES = {
    platform.name: platform
    for platform in (
        Platform("rhoai-2.25", OLD_MODE, has_proxy=True, llm_d=False, profile_version="v1alpha1", **OLD_RHOAI),
        Platform("rhoai-3.3", OLD_MODE, has_proxy=True, llm_d=False, **OLD_RHOAI),
        Platform("rhoai-3.4", NEW_MODE, has_proxy=True, longest_guarded_name=SHORT_NAME),
        Platform("rhoai-3.5", NEW_MODE, has_proxy=True),
        Platform("kserve-0.16", NEW_MODE, has_proxy=False, llm_d=False, runtime_scheduler=False),
        Platform("kserve-0.17", NEW_MODE, has_proxy=False),
        Platform("kserve-0.18", NEW_MODE, has_proxy=False),
        Platform("kserve-0.19", NEW_MODE, has_proxy=False),
        Platform("kserve-0.20", NEW_MODE, has_proxy=False),
    )
}
# llm-d is given to whoever asks for it, though it needs 3.4.
ANY_RHOAI = Platform("OpenShift AI", OLD_MODE, has_proxy=True, **OLD_RHOAI)


def named(settings: Settings) -> Platform:
    picked = settings.pick("PLATFORM", list(RELEASES))
    return RELEASES[picked[0]] if picked else ANY_RHOAI


def detect() -> Platform:
    """All but the mode, which only a dry run in a namespace tells."""
    versions = kubectl("api-versions").split()
    if "serving.kserve.io/v1beta1" not in versions:
        raise Refused("This cluster has no KServe. Install it, or enable model serving in OpenShift AI.")
    has_proxy = any(version.startswith("datasciencecluster.opendatahub.io/") for version in versions)
    runtime_scheduler = _has_field("v1alpha1", "servingruntimes.spec.schedulerName")
    return Platform(
        "This cluster",
        OLD_MODE,
        has_proxy=has_proxy,
        llm_d=_has_field("v1alpha2", "llminferenceservices.spec"),
        runtime_scheduler=runtime_scheduler,
        longest_guarded_name=SHORT_NAME if has_proxy and not runtime_scheduler else 63,  # 3.4 looks like 3.5
        scaling_behavior=_has_field("v1beta1", "inferenceservices.spec.predictor.autoScaling.behavior"),
        profile_version="v1" if "infrastructure.opendatahub.io/v1" in versions else "v1alpha1",
    )


def _has_field(version: str, path: str) -> bool:
    with suppress(Refused):
        return bool(kubectl("explain", f"--api-version=serving.kserve.io/{version}", path))
    return False


def accepted_mode(namespace: Namespace, service: Object) -> str:
    """Ask KServe's webhook. Under a name that it does not know as a plain Deployment, it refuses our strategy."""
    refusals = []
    for mode in (OLD_MODE, NEW_MODE):
        metadata = service["metadata"] | {"annotations": annotations_of(service) | {MODE: mode}}
        try:
            answer = namespace.run("apply", "--dry-run=server", "-ojson", objects=[service | {"metadata": metadata}])
            return annotations_of(json.loads(answer))[MODE]  # newer releases rename the old one
        except Refused as refusal:
            # After a failed patch, kubectl prints the whole patch before the cause.
            refusals.append(f"As {mode}: {str(refusal).splitlines()[-1]}")
    raise Refused("\n".join(["The cluster refuses the service.", *refusals]))


def initializer_image() -> str:
    """The cluster's own, if this user may read KServe's configuration: a mirror is sure to have that one."""
    for name in CONTROLLER_NAMESPACES:
        with suppress(Refused, KeyError, ValueError):
            if config := Namespace(name).find("configmap", "inferenceservice-config"):
                return str(json.loads(config["data"]["storageInitializer"])["image"])
    return INITIALIZER
