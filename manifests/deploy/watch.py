"""Wait for a service or a Job. Say what it is doing meanwhile, and stop as soon as waiting cannot help."""

import re
import time
from collections import defaultdict
from contextlib import suppress

from manifests.deploy import Refused, obstacles
from manifests.deploy.cluster import LLM_SERVICE, SERVICE, Namespace, Object, name_of
from manifests.deploy.obstacles import Obstacle
from manifests.deploy.render.workload import LLM, REVISION

POLL_SECONDS, REMINDER_SECONDS = 2, 30
# The server logs each phase of its start from phases.py, and ends with a summary.
PROGRESS = re.compile(r"\[phases\.py:\d+\] (.*)|(Ready after .*)")


class Watch:
    """One wait, with its clock and what it has said."""

    def __init__(self, namespace: Namespace, seconds: int) -> None:
        self.namespace, self.seconds = namespace, seconds
        self.began = self.last_said = time.monotonic()
        self.state, self.state_began = "", self.began
        self.shown: set[tuple[str, int, str]] = set()

    def get(self, *what: str) -> list[Object]:
        """A connection may break in an hour of waiting."""
        while True:
            try:
                return self.namespace.get(*what)
            except Refused as failure:
                self.endure(Obstacle(str(failure), obstacles.ANSWER_SECONDS))

    def look(self, kinds: str, selector: str) -> dict[str, list[Object]]:
        found = defaultdict(list)
        for item in self.get(kinds, f"--selector={selector}") + self.get("events,persistentvolumeclaims"):
            found[item["kind"]].append(item)
        return found

    def say(self, text: str) -> None:
        self.last_said = time.monotonic()
        minutes, seconds = divmod(int(self.last_said - self.began), 60)
        print(f"[{minutes:2}:{seconds:02}] {text}")

    def show_log(self, pod: Object) -> None:
        """The server's phases, and the last line of whatever runs before it."""
        before, status = pod["status"].get("initContainerStatuses", []), pod["status"].get("containerStatuses", [])
        for container in before + [found for found in status if found["name"] == name_of_server(pod)]:
            log = ""
            if "waiting" not in container["state"] and (container not in before or not container.get("ready")):
                with suppress(Refused):  # the container has just ended, or this user may not read logs
                    log = self.namespace.run("logs", name_of(pod), f"--container={container['name']}", "--tail=300")
            if container in before:
                lines = [f"{container['name']}: {line}" for line in log.strip().splitlines()[-1:]]
            else:
                lines = [phase or summary for phase, summary in PROGRESS.findall(log)]
            for line in lines:
                if (key := (name_of(pod), container["restartCount"], line)) not in self.shown:
                    self.shown.add(key)
                    self.say(line)

    def endure(self, obstacle: Obstacle) -> None:
        now = time.monotonic()
        # A refusal names a new pod each time, so the clock runs for as long as the first words stay.
        if obstacle.text[:24] != self.state[:24]:
            self.state_began = now
        changed, self.state = obstacle.text != self.state, obstacle.text
        if obstacle.patience is not None and now - self.state_began >= obstacle.patience:
            raise Refused(obstacle.text)
        if now - self.began >= self.seconds:
            raise Refused(f"Not done after {self.seconds} s (WAIT). {obstacle.text}")
        if (changed and obstacle.patience is None) or now - self.last_said >= REMINDER_SECONDS:
            self.say(obstacle.text)
        time.sleep(POLL_SECONDS)


def name_of_server(pod: Object) -> str:
    return str(pod["spec"]["containers"][0]["name"])


def _revision(container: Object) -> str | None:
    return next((item["value"] for item in container.get("env", []) if item["name"] == REVISION), None)


def _wanted_revision(service: Object) -> str | None:
    spec = service["spec"]
    return _revision(spec["template"]["containers"][0] if service["kind"] == LLM else spec["predictor"]["model"])


def _selector(service: Object) -> str:
    if service["kind"] == LLM:
        return f"app.kubernetes.io/name={name_of(service)},app.kubernetes.io/component=llminferenceservice-workload"
    return f"serving.kserve.io/inferenceservice={name_of(service)}"


def _current(items: list[Object], service: Object) -> list[Object]:
    """The pods, ReplicaSets or Deployments that are of the service as it now is."""

    def is_current(item: Object) -> bool:
        pod = item["spec"].get("template", item)
        is_wanted = _revision(pod["spec"]["containers"][0]) == _wanted_revision(service)
        return is_wanted and "deletionTimestamp" not in item["metadata"] and item["spec"].get("replicas") != 0

    return list(filter(is_current, items))


def retry_failures(namespace: Namespace, service: Object) -> None:
    """With its cause put right, a failure would still stand for minutes, as Kubernetes backs off."""
    for item in _current(namespace.get("pods,replicasets", f"--selector={_selector(service)}"), service):
        if item["kind"] == "Pod":
            if not obstacles.is_ready(item) and obstacles.of_pod(item, [], []).patience == 0:
                namespace.delete([item])
        elif obstacles.of_replica_set(item):
            namespace.run("annotate", "--overwrite", "replicaset", name_of(item), f"vllm-spyre/retried={time.time()}")


def until_serving(namespace: Namespace, service: Object, seconds: int) -> tuple[Object, Object]:
    """Return the service and one of its pods, once all of those are ready and KServe has given it an address."""
    watch, kind, name = Watch(namespace, seconds), LLM_SERVICE if service["kind"] == LLM else SERVICE, name_of(service)
    while True:
        found = watch.look("deployments,replicasets,pods", _selector(service))
        if not (latest := watch.get(kind, name)):
            raise Refused(f"{name} has been removed.")
        [service] = latest
        pods = _current(found["Pod"], service)
        obstacle = _of_rollout(service, found)
        if pods and (obstacle or watch.state):  # a pod that served all along has only an old start to show
            watch.show_log(pods[0])
        if not obstacle:
            return service, pods[0]
        watch.endure(obstacle)


def _of_rollout(service: Object, found: dict[str, list[Object]]) -> Obstacle | None:
    events, pods = found["Event"], _current(found["Pod"], service)
    deployments = _current(found["Deployment"], service)
    if failure := obstacles.of_service(service):
        return failure
    if not deployments:
        return obstacles.of_missing_deployment(service, events)
    late = [pod for pod in pods if not obstacles.is_ready(pod)]
    each = [*filter(None, map(obstacles.of_replica_set, _current(found["ReplicaSet"], service)))]
    each += [obstacles.of_pod(pod, found["PersistentVolumeClaim"], events) for pod in late]
    each.sort(key=lambda obstacle: obstacle.patience is None)
    old = [pod for pod in found["Pod"] if pod not in pods and pod["status"].get("phase") != "Failed"]
    if any("deletionTimestamp" in pod["metadata"] for pod in old) and (not pods or (each and each[0].needs_room)):
        return Obstacle("The old pod is finishing its replies.")
    if each and each[0].needs_room and old and service["kind"] == LLM:
        fix = "llm-d starts a new pod before it stops an old one. Free a card, or run `make undeploy` first."
        return Obstacle(f"{each[0].text}\n{fix}", each[0].patience)
    if each:
        return each[0]
    if len(pods) < deployments[0]["spec"]["replicas"]:
        return Obstacle("Kubernetes is making the pod.")
    if not obstacles.is_ready(service):
        conditions = service.get("status", {}).get("conditions", [])
        reasons = [c.get("message") or c.get("reason", "") for c in conditions if c["type"] == "Ready"]
        return Obstacle(f"The pod serves, but KServe does not call it ready. {' '.join(reasons)}".strip(), 300)
    return None


def until_compiled(namespace: Namespace, job: Object, seconds: int) -> None:
    """Watch the container and not the Job, which a modelcar's sidecar keeps from ending."""
    watch = Watch(namespace, seconds)
    while True:
        found = watch.look("pods", f"controller-uid={job['metadata']['uid']}")
        if not found["Pod"]:
            if not (latest := watch.get("job", name_of(job))):
                raise Refused(f"{name_of(job)} has been removed.")
            watch.endure(obstacles.of_podless_job(latest[0], found["Event"]))
            continue
        pod = found["Pod"][0]
        watch.show_log(pod)
        states = {container["name"]: container["state"] for container in pod["status"].get("containerStatuses", [])}
        if states.get(name_of_server(pod), {}).get("terminated", {}).get("exitCode") == 0:
            return
        watch.endure(obstacles.of_pod(pod, found["PersistentVolumeClaim"], found["Event"]))
