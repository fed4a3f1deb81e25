"""Act on a cluster: python3 -m manifests.deploy ACTION. The settings are in the environment; see docs/deploy.md."""

import argparse
import base64
import json
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any

from manifests import render
from manifests.render import Refused, Settings, kubectl, kubectl_program

KEY_SECRET = "vllm-spyre-api-key"
OURS = ",".join(f"{name}={value}" for name, value in render.LABEL.items())
SERVICES = ["inferenceservices.serving.kserve.io", "llminferenceservices.serving.kserve.io"]
# All else that a deployment can hold, but for the compile cache's claim, which is costly to fill again.
SHARED = [
    "servingruntimes.serving.kserve.io",
    "servicemonitors.monitoring.coreos.com",
    "prometheusrules.monitoring.coreos.com",
    "triggerauthentications.keda.sh",
    "networkpolicies.networking.k8s.io",
    "roles.rbac.authorization.k8s.io",
    "rolebindings.rbac.authorization.k8s.io",
    "serviceaccounts",
    "services",
    "secrets",
]
# Time to fetch the image and the model, on top of the startup probe's hour.
WAIT_SECONDS = "5400"
# One crash may be chance, such as a download that broke off.
FATAL_RESTARTS = 2


def get(settings: Settings, *what: str) -> list[dict[str, Any]]:
    text = kubectl("get", "--namespace", settings.namespace, "--ignore-not-found", "--output=json", *what)
    found = json.loads(text or '{"items": []}')
    return list(found.get("items", [found]))


def apply(text: str) -> None:
    print(kubectl("apply", "--filename=-", stdin=text), end="", flush=True)


def deploy(settings: Settings) -> None:
    """Deploy the example and wait until it is ready."""
    groups = {line.split("/")[0] for line in kubectl("api-versions").split()}
    if "serving.kserve.io" not in groups:
        raise Refused("This cluster has no KServe. Install it, or enable model serving in OpenShift AI.")
    # Only Open Data Hub acts on the enable-auth annotation; anywhere else the server must check a key itself.
    needs_key = "api-key" in settings.components or "datasciencecluster.opendatahub.io" not in groups
    text = render.service(settings, *["api-key"] * needs_key)
    if not get(settings, "namespace", settings.namespace):
        kubectl("create", "namespace", settings.namespace)
    if needs_key and not get(settings, "secret", KEY_SECRET):
        metadata = {"name": KEY_SECRET, "namespace": settings.namespace, "labels": render.LABEL}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        kubectl("create", "--filename=-", stdin=json.dumps(secret | {"stringData": {"key": secrets.token_hex(32)}}))
    apply(text)
    if needs_key:
        print(f"Clients need the key in Secret {settings.namespace}/{KEY_SECRET} as their bearer token.", flush=True)
    seconds = settings.get("WAIT", WAIT_SECONDS)
    if "llm-d" in settings.components:
        target = f"{SERVICES[1]}/{settings.example}"
        kubectl("wait", "--namespace", settings.namespace, "--for=condition=Ready", f"--timeout={seconds}s", target)
    else:
        print(f"Pod {ready_pod(settings)['metadata']['name']} is ready.")


def ready_pod(settings: Settings) -> dict[str, Any]:
    """Wait on the pod, not on the service, which KServe marks as failed after ten minutes of compiling."""
    if not (services := get(settings, SERVICES[0], settings.example)):
        raise Refused(f"{settings.example} is not deployed in {settings.namespace}. Check EXAMPLE and NAMESPACE.")
    deadline, said = time.monotonic() + int(settings.get("WAIT", WAIT_SECONDS)), ""
    while True:
        state = "KServe has made no pod yet"
        for pod in get(settings, "pods", f"--selector=serving.kserve.io/inferenceservice={settings.example}"):
            if (
                stamp(pod) == stamp(services[0])
                and "deletionTimestamp" not in pod["metadata"]
                and not (state := obstacle(pod))
            ):
                return pod
        if time.monotonic() > deadline:
            raise Refused(f"{settings.example} was not ready in time (WAIT): {state}. See docs/troubleshooting.md.")
        if state != said:
            print(f"Waiting for {settings.example}: {state}", flush=True)
            said = state
        time.sleep(2)


def stamp(item: dict[str, Any]) -> str:
    return str(item["metadata"].get("annotations", {}).get(render.STAMP))


def obstacle(pod: dict[str, Any]) -> str:
    """Say what keeps a pod from being ready, if anything. Raise if it keeps crashing."""
    status = pod["status"]
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    if conditions.get("Ready", {}).get("status") == "True":
        return ""
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = container["state"].get("waiting", {}).get("reason", "")
        ended = container["state"].get("terminated") or container.get("lastState", {}).get("terminated", {})
        if (
            container["restartCount"] >= FATAL_RESTARTS
            and "running" not in container["state"]
            and ended.get("exitCode")
        ):
            raise Refused(f"{container['name']} keeps failing ({ended['reason']}):\n{ended.get('message', '')}")
        if waiting not in ("", "PodInitializing"):
            return f"{container['name']}: {waiting}"
    return str(conditions.get("PodScheduled", {}).get("message", "the pod is starting"))


def smoke(settings: Settings) -> None:
    """Run the smoke test against the example's pod, through a port forward."""
    if "llm-d" in settings.components:
        raise Refused("For llm-d, run `make smoke` with the gateway's address.")
    pod = ready_pod(settings)
    env = {**os.environ, "SMOKE_BACKEND": "eager" if settings.overlay == "cpu" else "sendnn", "SMOKE_TOKEN": ""}
    containers = json.dumps(pod["spec"]["containers"])
    if chunks := re.findall(r"--max-num-batched-tokens\W+(\d+)", containers):
        env["SMOKE_CHUNK"] = chunks[-1]
    if KEY_SECRET in containers:
        env["SMOKE_TOKEN"] = base64.b64decode(get(settings, "secret", KEY_SECRET)[0]["data"]["key"]).decode()
    command = [kubectl_program(), "port-forward", "--namespace", settings.namespace, pod["metadata"]["name"], ":8000"]
    # A file, not a pipe: kubectl prints a line for each connection, and would block once a pipe was full.
    with tempfile.NamedTemporaryFile("r") as log, open(log.name, "w") as output:
        forward = subprocess.Popen(command, stdout=output)
        try:
            while not (address := re.search(r"(127\.0\.0\.1:\d+) ", log.read())):
                if forward.poll() is not None:
                    raise Refused("The port forward failed.")
                time.sleep(0.2)
                log.seek(0)
            script = render.MANIFESTS.parent / "tests/smoke/run.sh"
            if subprocess.run([script], env=env | {"SMOKE_URL": f"http://{address[1]}"}).returncode:
                raise Refused("The smoke test failed.")
        finally:
            forward.terminate()
            forward.wait()


def undeploy(settings: Settings) -> None:
    """Remove the example, and with the namespace's last one all that they shared."""
    known = kubectl("api-resources", "--output=name").split()
    services, shared = (",".join(kind for kind in kinds if kind in known) for kinds in (SERVICES, SHARED))
    delete = ("delete", "--namespace", settings.namespace, f"--selector={OURS}")
    print(kubectl(*delete, services, f"--field-selector=metadata.name={settings.example}"), end="")
    if left := [service["metadata"]["name"] for service in get(settings, services, f"--selector={OURS}")]:
        print(f"The runtime stays for: {', '.join(left)}. Name each as EXAMPLE to remove it.")
    else:
        print(kubectl(*delete, shared), end="")


ACTIONS = {
    "render": lambda settings: print(render.service(settings), end=""),
    "deploy": deploy,
    "smoke": smoke,
    "undeploy": undeploy,
    "dashboard": lambda settings: apply(render.dashboard(settings)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=ACTIONS)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    try:
        ACTIONS[parser.parse_args().action](Settings(os.environ))
    except Refused as refusal:
        sys.exit(str(refusal))
