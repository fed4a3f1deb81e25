"""The names that we give, and the places in a service that make its pods."""

from dataclasses import dataclass

from manifests.deploy.cluster import Object
from manifests.deploy.settings import Settings

PREFIX = "vllm-spyre"  # of the name of every object but a service and a Job
LABEL = {"app.kubernetes.io/name": PREFIX}
OWNER = "vllm-spyre/service"  # a label, on what one service has to itself
USES = "vllm-spyre/uses"  # an annotation that lists what a service needs, so that the rest can be removed
REVISION = "DEPLOY_REVISION"  # a variable that tells a new pod from the one that it replaces
KEY_SECRET = "vllm-spyre-api-key"
LLM = "LLMInferenceService"


@dataclass(frozen=True)
class Workload:
    """The places, in either kind of service, that make its pods."""

    service: Object
    runtime: Object | None  # llm-d has none
    pod: Object
    container: Object
    base: Object  # the container that has the image, and the model as its first argument

    @staticmethod
    def of(objects: list[Object]) -> "Workload":
        kinds = {item["kind"]: item for item in objects}
        if LLM in kinds:
            pod = kinds[LLM]["spec"]["template"]
            return Workload(kinds[LLM], None, pod, pod["containers"][0], pod["containers"][0])
        service, runtime = kinds["InferenceService"], kinds["ServingRuntime"]
        pod = service["spec"]["predictor"]
        return Workload(service, runtime, pod, pod["model"], runtime["spec"]["containers"][0])


def download_secret(settings: Settings) -> str:
    return f"{PREFIX}-{settings.name}-download"


def is_card(resource: str) -> bool:
    return resource.startswith("ibm.com/")


def without_cards(resources: Object) -> Object:
    return {kind: {name: n for name, n in amounts.items() if not is_card(name)} for kind, amounts in resources.items()}
