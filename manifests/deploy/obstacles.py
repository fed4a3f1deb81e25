"""What keeps a pod from serving, read from the cluster's objects, and whether waiting can help."""

import re
from dataclasses import dataclass

from manifests.deploy.cluster import Object, name_of

# What a controller or a scheduler gets to put right by itself, such as a quota that it has not yet counted again.
SETTLE_SECONDS = 8
# What a scheduler or a controller gets to answer at all.
ANSWER_SECONDS = 30
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
DOWNLOADERS = ("storage-initializer", "download")
LOG_LINES = 12
START_FAILURES = ("CreateContainerConfigError", "CreateContainerError")
# KServe's conditions are also False while all is well, for reasons such as MinimumReplicasUnavailable, and
# ProgressDeadlineExceeded after ten minutes of compiling. FailedCreate is read from the ReplicaSet, which is fresher.
FAILED_REASON = re.compile(r"Fail(?!edCreate)|Error|Invalid|NotFound|NotMet|Rejected|Stopped")


@dataclass(frozen=True)
class Obstacle:
    text: str
    patience: float | None = None  # the seconds that it may last. None: for as long as WAIT allows
    needs_room: bool = False  # an old pod that is stopping may hold what it lacks


def is_ready(item: Object) -> bool:
    return _condition(item, "Ready").get("status") == "True"


def _condition(item: Object, kind: str) -> Object:
    return next((found for found in item.get("status", {}).get("conditions", []) if found["type"] == kind), {})


def _last_event(item: Object, events: list[Object], *reasons: str) -> str:
    own = [e for e in events if e["involvedObject"].get("uid") == item["metadata"]["uid"] and e["reason"] in reasons]
    own.sort(key=lambda event: event.get("lastTimestamp") or "")
    return str(own[-1].get("message", "")) if own else ""


def of_service(service: Object) -> Obstacle | None:
    status = service.get("status", {})
    for condition in status.get("conditions", []):
        if condition["status"] == "False" and FAILED_REASON.search(condition.get("reason", "")):
            text = f"KServe reports {condition['type']}: {condition['reason']}. {condition.get('message', '')}"
            fix = " Shorten NAME." if "no more than 63 characters" in text else ""
            return Obstacle(text.strip() + fix, SETTLE_SECONDS)
    model = status.get("modelStatus", {})
    if model.get("transitionStatus") == "InvalidSpec":
        failure = model.get("lastFailureInfo", {})
        return Obstacle(f"KServe reports {failure.get('reason')}: {failure.get('message')}", SETTLE_SECONDS)
    return None


def of_missing_deployment(service: Object, events: list[Object]) -> Obstacle:
    if error := _last_event(service, events, "InternalError", "Error"):
        return Obstacle(f"KServe cannot make the Deployment: {error}", SETTLE_SECONDS)
    return Obstacle("KServe has made no Deployment. Is its controller running?", 4 * ANSWER_SECONDS)


def of_replica_set(replica_set: Object) -> Obstacle | None:
    failure = _condition(replica_set, "ReplicaFailure")
    return _refused(failure.get("message", "")) if failure.get("status") == "True" else None


def of_podless_job(job: Object, events: list[Object]) -> Obstacle:
    if (failure := _condition(job, "Failed")).get("status") == "True":
        return Obstacle(f"The Job failed: {failure.get('message')}", 0)
    refusal = _last_event(job, events, "FailedCreate")
    return _refused(refusal) if refusal else Obstacle("The Job has no pod yet.")


def _refused(message: str) -> Obstacle:
    fix = ""
    if "PodSecurity" in message and re.search(r'"(storage-initializer|modelcar)', message):
        fix = "\nKServe adds that container. Use hf:// or pvc://, or for a download set DOWNLOAD_IMAGE."
    return Obstacle(f"The cluster refuses the pod: {message}{fix}", SETTLE_SECONDS, needs_room="quota" in message)


def of_pod(pod: Object, claims: list[Object], events: list[Object]) -> Obstacle:
    status = pod["status"]
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        if status.get("reason") != "Evicted" and (obstacle := _of_container(container, pod, events)):
            return obstacle
    if status.get("phase") == "Failed":
        fix = " Raise DISK." if "EmptyDir" in status.get("message", "") else ""
        return Obstacle(f"The pod failed ({status.get('reason')}): {status.get('message', '').strip()}{fix}", 0)
    if not pod["spec"].get("nodeName"):
        return _of_unscheduled(pod, claims, events)
    if any("running" in container["state"] for container in status.get("containerStatuses", [])):
        return Obstacle("The pod is running.")
    news = _last_event(pod, events, "Pulling", "Pulled", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
    return Obstacle(f"The pod is starting. {news}".strip())


def _of_container(container: Object, pod: Object, events: list[Object]) -> Obstacle | None:
    name, state = container["name"], container["state"]
    waiting = state.get("waiting", {})
    if waiting.get("reason") in PULL_FAILURES:
        cause = next((e["message"] for e in events if _is_failed_pull(e, pod)), waiting.get("message", ""))
        return Obstacle(f"The image {container['image']} cannot be pulled. Check its name and PULL_SECRET.\n{cause}", 0)
    if waiting.get("reason") in START_FAILURES:
        return Obstacle(f"{name} cannot start: {waiting.get('message')}", SETTLE_SECONDS)
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated", {})
    if "running" in state or not ended.get("exitCode"):
        return None
    if ended.get("reason") == "OOMKilled":
        return Obstacle(f"{name} ran out of memory (OOMKilled). Raise MEMORY.", 0)
    # One crash may be chance, such as a download that broke off.
    if container["restartCount"] or pod["spec"].get("restartPolicy") == "Never":
        verb = "keeps failing" if container["restartCount"] else "failed"
        log = "\n".join(ended.get("message", "").strip().splitlines()[-LOG_LINES:])
        fix = "\nCheck STORAGE_URI, and its credentials or STORAGE_SECRET." if name in DOWNLOADERS else ""
        return Obstacle(f"{name} {verb} ({ended.get('reason')}):\n{log}{fix}", 0)
    return Obstacle(f"{name} failed, and gets one more try.")


def _is_failed_pull(event: Object, pod: Object) -> bool:
    return event["involvedObject"].get("uid") == pod["metadata"]["uid"] and "Failed to pull" in event.get("message", "")


def _of_unscheduled(pod: Object, claims: list[Object], events: list[Object]) -> Obstacle:
    scheduled = _condition(pod, "PodScheduled")
    used = [volume.get("persistentVolumeClaim", {}).get("claimName") for volume in pod["spec"].get("volumes", [])]
    unbound = [claim for claim in claims if name_of(claim) in used and claim["status"].get("phase") != "Bound"]
    for claim in unbound:
        if error := _last_event(claim, events, "ProvisioningFailed", "FailedBinding"):
            return Obstacle(f"The claim {name_of(claim)} gets no volume: {error}", ANSWER_SECONDS)
    if not scheduled:
        scheduler = pod["spec"]["schedulerName"]
        text = f"No answer from {scheduler}. Cards need IBM's Spyre operator, with its scheduler turned on."
        # A scheduler is also silent while a volume is made for the node that it chose.
        return Obstacle("A volume is being made.") if unbound else Obstacle(text, ANSWER_SECONDS)
    message = scheduled.get("message", "").partition(". ")[0]  # the rest is of preemption
    making_room = pod["status"].get("nominatedNodeName") or _last_event(pod, events, "TriggeredScaleUp")
    if making_room or "unbound immediate" in message:
        return Obstacle(f"The cluster is making room for the pod: {message}")
    limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
    wanted = ", ".join(f"{amount} {name}" for name, amount in limits.items())
    fix = "Check CARDS, CPUS, MEMORY and OVERLAY."
    return Obstacle(
        f"No node has room for the pod, which asks for up to {wanted}. {fix}\n{message}", SETTLE_SECONDS, True
    )
