"""kubectl. Objects travel on its standard input, so that no secret is ever an argument."""

import base64
import functools
import json
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from manifests.deploy import Refused

Object = dict[str, Any]

SERVICE, LLM_SERVICE = "inferenceservices.serving.kserve.io", "llminferenceservices.serving.kserve.io"


def program() -> str:
    return os.environ.get("KUBECTL", "").strip() or "kubectl"


def kubectl(*arguments: str, stdin: str | None = None) -> str:
    try:
        done = subprocess.run([program(), *arguments], input=stdin, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise Refused(f"{program()} is not installed. KUBECTL names the program: kubectl or oc.") from None
    if done.returncode:
        raise Refused(f"{program()} {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout


def _convert(text: str, output: str) -> str:
    """kubectl reads and writes YAML for us. An empty patch, with --local, changes nothing and asks no cluster."""
    return kubectl("patch", "--local", "--type=merge", "--patch={}", "--filename=-", f"--output={output}", stdin=text)


def from_yaml(text: str) -> list[Object]:
    return [json.loads(line) for line in _convert(text, "jsonpath={@}{'\\n'}").splitlines()]


def to_yaml(objects: Iterable[Object]) -> str:
    return "---\n".join(_convert(json.dumps(item), "yaml") for item in objects)


def _stream(objects: Iterable[Object]) -> str:
    return "\n".join(map(json.dumps, objects))


def name_of(item: Object) -> str:
    return str(item["metadata"]["name"])


def annotations_of(item: Object) -> dict[str, str]:
    return dict(item["metadata"].get("annotations", {}))


def served_kinds(*kinds: str) -> list[str]:
    """Those of the kinds that this cluster has. kubectl refuses a list with any other."""
    return [kind for kind in kinds if kind in _all_kinds()]


@functools.cache
def _all_kinds() -> list[str]:
    # One aggregated API that is down fails the command, after it has listed all the others.
    return subprocess.run([program(), "api-resources", "--output=name"], capture_output=True, text=True).stdout.split()


@dataclass(frozen=True)
class Namespace:
    name: str

    def run(self, command: str, *arguments: str, objects: Iterable[Object] = ()) -> str:
        stdin = _stream(objects)
        source = ["--filename=-"] if stdin else []
        return kubectl(command, f"--namespace={self.name}", *arguments, *source, stdin=stdin or None)

    def get(self, *what: str) -> list[Object]:
        found = json.loads(self.run("get", "--ignore-not-found", "--output=json", *what) or '{"items": []}')
        return list(found.get("items", [found]))

    def find(self, kind: str, name: str) -> Object | None:
        return next(iter(self.get(kind, name)), None)

    def exists(self) -> bool:
        return self.find("namespace", self.name) is not None

    def create(self) -> None:
        if not self.exists():
            print(kubectl("create", "namespace", self.name), end="")

    def apply(self, objects: list[Object]) -> None:
        print(self.run("apply", objects=objects), end="")

    def delete(self, objects: list[Object], *options: str) -> None:
        if objects:
            print(self.run("delete", "--ignore-not-found", *options, objects=objects), end="")

    def write_secret(self, metadata: Object, values: dict[str, str]) -> Object:
        """Not by `apply`, which would copy the values into an annotation, and print them with an error."""
        data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        command = "replace" if self.find("secret", metadata["name"]) else "create"
        return dict(json.loads(self.run(command, "--output=json", objects=[secret])))


def secret_values(secret: Object | None) -> dict[str, str]:
    data = secret.get("data", {}) if secret else {}
    return {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}
