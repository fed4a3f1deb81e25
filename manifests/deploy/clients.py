"""Reach a service that is deployed: the command for a person, and the smoke test."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import time

from manifests.deploy import Refused, cluster, flags, watch
from manifests.deploy.cluster import SERVICE, Namespace, Object, name_of
from manifests.deploy.render.workload import KEY_SECRET, LLM
from manifests.deploy.settings import MANIFESTS, Settings

VISIBILITY = "networking.kserve.io/visibility"
LOCAL_PORT = 8800  # not 8000, where `make serve` would answer


def _has_key(pod: Object) -> bool:
    return KEY_SECRET in json.dumps(pod["spec"]["containers"])


def print_how_to_call(namespace: Namespace, service: Object, pod: Object) -> None:
    """The token reaches curl through a pipe, so it is neither shown nor an argument."""
    kubectl, status = shlex.quote(cluster.program()), service["status"]
    is_outside = service["kind"] == LLM or service["metadata"]["labels"].get(VISIBILITY) == "exposed"
    inside = status.get("address", {}).get("url")
    url = (status.get("url") or inside) if is_outside else inside
    print(f"\n{name_of(service)} is ready at {url}{'' if is_outside else ', inside the cluster'}. To call it:\n")
    if not is_outside:
        print(f"  {kubectl} port-forward -n {namespace.name} {name_of(pod)} {LOCAL_PORT}:8000 >/dev/null & sleep 2")
        url = f"http://127.0.0.1:{LOCAL_PORT}"
    curl = f"curl --silent --fail --show-error{'' if is_outside else ' --retry 5 --retry-connrefused'}"
    if _has_key(pod):
        header = "Authorization: Bearer {{.data.key | base64decode}}"
        print(f"  {kubectl} get secret {KEY_SECRET} -n {namespace.name} -o go-template='{header}' |")
        curl = f"  {curl} -H @-"
    elif is_outside:  # a port forward goes round the proxy
        print("  oc whoami --show-token | sed 's/^/Authorization: Bearer /' |")
        curl = f"  {curl} -H @-"
    print(f"  {curl} {shlex.quote(f'{url}/v1/models')}")
    if not is_outside:
        print("  # `kill $!` ends the port forward. `make deploy-smoke` tries the model itself.")


def smoke(settings: Settings) -> None:
    """Run the smoke test against one pod of the service, through a port forward."""
    if "llm-d" in settings.components:
        raise Refused("For llm-d, run `make smoke` with the gateway's address.")
    namespace = Namespace(settings.namespace)
    if not (service := namespace.find(SERVICE, settings.name)):
        raise Refused(f"{settings.name} is not deployed in {namespace.name}. Check NAME, EXAMPLE and NAMESPACE.")
    _, pod = watch.until_serving(namespace, service, settings.wait_seconds)
    server = pod["spec"]["containers"][0]
    backend = next(item["value"] for item in server["env"] if item["name"] == "VLLM_SPYRE_DYNAMO_BACKEND")
    env = {**os.environ, "SMOKE_BACKEND": backend, "SMOKE_TOKEN": ""}
    if chunk := flags.value(server["args"], "--max-num-batched-tokens"):
        env["SMOKE_CHUNK"] = chunk
    if _has_key(pod):
        env["SMOKE_TOKEN"] = cluster.secret_values(namespace.find("secret", KEY_SECRET))["key"]
    command = [cluster.program(), "port-forward", "--namespace", namespace.name, name_of(pod), ":8000"]
    # A file, not a pipe: kubectl prints a line for each connection, and would block once a pipe was full.
    with tempfile.NamedTemporaryFile("r") as log, open(log.name, "w") as output:
        forward = subprocess.Popen(command, stdout=output)
        try:
            while not (address := re.search(r"(127\.0\.0\.1:\d+) ", log.read())):
                if forward.poll() is not None:
                    raise Refused("The port forward failed.")
                time.sleep(0.2)
                log.seek(0)
            script = MANIFESTS.parent / "tests/smoke/run.sh"
            if subprocess.run([script], env=env | {"SMOKE_URL": f"http://{address[1]}"}).returncode:
                raise Refused("The smoke test failed.")
        finally:
            forward.terminate()
            forward.wait()
