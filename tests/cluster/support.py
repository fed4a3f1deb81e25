"""What the checks on the test cluster share."""

import base64
import json
import os
import re
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from tests.cluster import api, stores
from tests.cluster.kserve import releases
from tests.image.support import ROOT, STAND_IN, output, run
from tests.support.servers import eventually

CARDS = 4  # on the node
# Room for the echo server, which the node has many times over.
ECHO = {"IMAGE": f"{STAND_IN}:echo", "MEMORY": "256Mi", "CPUS": "200m", "STORAGE_URI": "hf://example/stub"}
EVERYTHING = "isvc,servingruntimes,secrets,configmaps,services,sa,roles,rolebindings,netpol,prometheusrules,jobs"
# FLAGS that a template, the kubelet or a shell would change.
TYPED = r"""--json={"a": {"b": ["$(HOSTNAME)", "{{.Name}}"]}} --text 'it'"'"'s $$ `id` $(id) {{{ *' --empty '' -x\;y"""
MEANT = [
    '--json={"a": {"b": ["$(HOSTNAME)", "{{.Name}}"]}}',
    "--text",
    "it's $$ `id` $(id) {{{ *",
    "--empty",
    "",
    "-x;y",
]
SECRETS = [stores.HUB_TOKEN, stores.S3_KEY, stores.S3_KEY_ID, stores.PROXY_PASSWORD]


class Site:
    """A namespace, and the make targets that a user runs on it."""

    def __init__(self):
        self.name = f"test-{uuid.uuid4().hex[:6]}"

    def command(self, target, settings):
        settings = {"NAMESPACE": self.name, "WAIT": 900} | settings
        return ["make", "--silent", target, *(f"{name}={value}" for name, value in settings.items())]

    def make(self, target, *, check=True, env=None, cwd=ROOT, **settings):
        done = run(*self.command(target, settings), check=check, cwd=cwd, **env or {})
        print(done.stdout)
        assert check or done.returncode, "it was to fail"
        return done.stdout

    def echo(self, name, target="deploy", **settings):
        return self.make(target, **ECHO | {"NAME": name} | settings)

    def create(self, **labels):
        api.make("v1", "Namespace", self.name, metadata={"labels": labels})

    def restrict(self):
        self.create(**{"pod-security.kubernetes.io/enforce": "restricted"})

    def get(self, *what):
        found = json.loads(output("kubectl", "get", f"--namespace={self.name}", "--output=json", *what))
        return found.get("items", [found])

    def names(self, kinds):
        """But for what Kubernetes puts into every namespace."""
        found = {f"{item['kind']}/{item['metadata']['name']}" for item in self.get(kinds)}
        return found - {"ConfigMap/kube-root-ca.crt", "ServiceAccount/default"}

    def pod(self, name):
        pods = [pod for pod in api.get("v1", "Pod", self.name) if "deletionTimestamp" not in pod["metadata"]]
        [pod] = [pod for pod in pods if re.match(f"{name}-(predictor|kserve)-", pod["metadata"]["name"])]
        return pod

    def ask(self, name, path="/echo", body=None, scheme="http", **options):
        url = f"{scheme}://{self.pod(name)['status']['podIP']}:8000{path}"
        return requests.request("POST" if body else "GET", url, json=body, timeout=120, **options)

    def key(self):
        template = "--output=go-template={{.data.key | base64decode}}"
        return output("kubectl", "get", "secret", "vllm-spyre-api-key", f"--namespace={self.name}", template)

    def compile_cache(self):
        [claim] = self.get("pvc", "vllm-spyre-compiled")
        return api.folder() / "volumes" / claim["metadata"]["uid"]

    def remove(self):
        """At once, since the next test needs the cards."""
        run("kubectl", "delete", "namespace", self.name, "--wait=false", "--ignore-not-found")
        run("kubectl", "delete", "pods", "--all", "--force", "--grace-period=0", f"--namespace={self.name}")
        eventually(lambda: not api.get("v1", "Pod", self.name))


@pytest.fixture
def site(request):
    """In the release that the class names. Tests of one release stand together, as a change takes seconds."""
    releases.install(request.cls.release)
    site = Site()
    yield site
    site.remove()


def paste(printed):
    """Run the commands with which `make deploy` ends, and return what curl printed."""
    commands = printed.partition("To call it:")[2]
    script = f'{commands}\nstatus=$?; jobs -p | xargs -r kill; exit "$status"'
    env = os.environ | {"CURL_CA_BUNDLE": str(api.folder() / "test.crt")}
    return json.loads(subprocess.check_output(["bash", "-c", script], env=env))


def private_network():
    return {"DOWNLOAD_PROXY": stores.PROXY, "DOWNLOAD_CA": api.folder() / "test.crt"}


@pytest.fixture
def spy(tmp_path):
    """A kubectl that keeps its arguments, and a check that no secret is anywhere but in a Secret."""
    program, log = tmp_path / "kubectl", tmp_path / "arguments"
    program.write_text(f'#!/bin/sh\necho "$@" >>{log}\nexec kubectl "$@"\n')
    program.chmod(0o755)

    def assert_no_leak(site, *printed):
        seen = [*printed, log.read_text(), json.dumps(site.get(f"{EVERYTHING.replace('secrets', 'all')},events"))]
        seen += [json.dumps(secret["metadata"]) for secret in site.get("secrets")]
        seen += [output("kubectl", "logs", f"-n{site.name}", "--all-containers", pod) for pod in site.names("pods")]
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                seen.append(file.read_text(errors="replace"))
        secrets = [*SECRETS, site.key()]
        secrets += [base64.b64encode(secret.encode()).decode() for secret in secrets]
        assert "apply" in log.read_text() and not [secret for secret in secrets if secret in "\n".join(seen)]

    assert_no_leak.env = {"KUBECTL": program}
    return assert_no_leak
