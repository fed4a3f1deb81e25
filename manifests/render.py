"""Turn the settings of `make deploy` into Kubernetes objects, by way of kustomize."""

import hashlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MANIFESTS = Path(__file__).resolve().parent
LABEL = {"app.kubernetes.io/name": "vllm-spyre"}
STAMP = "vllm-spyre/revision"
DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
WITH_LLM_D = {"llm-d", "api-key", "compile-cache"}
PATTERNS = {
    # llm-d passes flags through a shell, and KServe through a template.
    "FLAGS": (r"--[\w=.,:/@+ -]+", "server flags, such as --max-num-seqs=8, with no quotes or brackets"),
    "IMAGE": (r"\w[\w.:/@-]*", "an image that the cluster can pull, such as quay.io/you/vllm-spyre:0.1.0"),
    "NAMESPACE": (DNS_LABEL, "a namespace's name: up to 63 letters, digits and dashes"),
    "PULL_SECRET": (r"[a-z0-9][a-z0-9.-]*", "a Secret's name"),
    "STORAGE_URI": (r"(hf|pvc|oci|s3|gs|hdfs|https?)://\S+", "an address such as hf://org/model or pvc://claim/folder"),
    "WAIT": (r"\d+", "a number of seconds"),
}


class Refused(Exception):
    """The user has something to fix; the message says what."""


def kubectl_program() -> str:
    return os.environ.get("KUBECTL", "").strip() or "kubectl"


def kubectl(*arguments: str, stdin: str | None = None) -> str:
    program = kubectl_program()
    try:
        done = subprocess.run([program, *arguments], input=stdin, stdout=subprocess.PIPE, text=True)
    except FileNotFoundError:
        raise Refused(f"{program} is not installed. To use oc, set KUBECTL=oc.") from None
    if done.returncode:
        raise Refused(f"{program} {' '.join(arguments)} failed.")
    return done.stdout


def choices(folder: str) -> list[str]:
    return sorted(path.name for path in (MANIFESTS / folder).iterdir())


@dataclass(frozen=True)
class Settings:
    """Each is checked when it is first needed, so that `make undeploy` asks for no image."""

    env: Mapping[str, str]

    def get(self, name: str, default: str | None = None) -> str:
        value = self.env.get(name, "").strip()
        value = value.lower() if name in ("NAMESPACE", "PULL_SECRET") else value
        if not value and default is not None:
            return default
        pattern, wanted = PATTERNS[name]
        if not re.fullmatch(pattern, value, re.ASCII):
            raise Refused(f"Set {name} to {wanted}.")
        return value

    def _pick(self, name: str, folder: str) -> list[str]:
        picked = self.env.get(name, "").lower().replace(",", " ").split()
        if not set(picked) <= set(choices(folder)) or (len(picked) > 1 and name != "COMPONENTS"):
            raise Refused(f"{name}={' '.join(picked)!r} is not known. Choose from: {', '.join(choices(folder))}.")
        return picked

    @property
    def namespace(self) -> str:
        return self.get("NAMESPACE", "vllm-spyre")

    @property
    def overlay(self) -> str:
        return next(iter(self._pick("OVERLAY", "overlays")), "spyre")

    @property
    def example(self) -> str:
        return next(iter(self._pick("EXAMPLE", "examples")), "smollm2" if self.overlay == "cpu" else "granite-8b")

    @property
    def components(self) -> set[str]:
        picked = set(self._pick("COMPONENTS", "components"))
        if "llm-d" in picked and picked - WITH_LLM_D:
            raise Refused(f"llm-d has its own routing and scaling: leave out {', '.join(sorted(picked - WITH_LLM_D))}.")
        return picked | {"monitoring"} if "keda" in picked else picked


def service(settings: Settings, *more_components: str) -> str:
    """Return the YAML of one example, its runtime and its components."""
    names = sorted(settings.components.union(more_components), key=lambda name: (name != "llm-d", name))
    patches = [_patch("InferenceService", "/spec/predictor/model/args/-", f) for f in settings.get("FLAGS", "").split()]
    if uri := settings.get("STORAGE_URI", ""):
        patches.append(_patch("InferenceService", "/spec/predictor/model/storageUri", uri))
    example: dict[str, Any] = {"resources": [MANIFESTS / "examples" / settings.example], "patches": patches}
    example["namespace"] = settings.namespace
    components = [MANIFESTS / "components" / name for name in names]
    # KServe copies annotations to its pods, so this one tells a new pod from the one that it replaces.
    objects = _build(settings, example, components).split("\n---\n")
    stamp = hashlib.sha256("".join(text for text in objects if "serving.kserve.io/v1" in text).encode()).hexdigest()
    patches.append(_patch("InferenceService", f"/metadata/annotations/{STAMP.replace('/', '~1')}", f"r{stamp[:12]}"))
    return _build(settings, example, components, labels=[{"pairs": LABEL}])


def dashboard(settings: Settings) -> str:
    """Return the YAML of the dashboard's template and hardware profile."""
    if settings.overlay == "cpu":
        raise Refused("The dashboard's template is for cards: choose a spyre OVERLAY.")
    runtime = {"apiVersion": "serving.kserve.io/v1alpha1", "kind": "ServingRuntime", "metadata": {"name": "vllm-spyre"}}
    return _build(settings, None, [MANIFESTS / "dashboard"], [{"patch": json.dumps(runtime | {"$patch": "delete"})}])


def _patch(kind: str, path: str, value: object) -> dict[str, Any]:
    return {"target": {"kind": kind}, "patch": json.dumps([{"op": "add", "path": path, "value": value}])}


def _build(
    settings: Settings,
    example: dict[str, Any] | None,
    components: list[Path],
    patches: list[dict[str, Any]] | None = None,
    **more: object,
) -> str:
    patches = list(patches or [])
    if secret := settings.get("PULL_SECRET", ""):
        places = {"ServingRuntime": "/spec", "LLMInferenceService": "/spec/template", "Template": "/objects/0/spec"}
        patches += [_patch(kind, f"{path}/imagePullSecrets", [{"name": secret}]) for kind, path in places.items()]
    top = {
        "namespace": settings.namespace,
        "resources": ["example"] if example else [],
        "components": [MANIFESTS / "overlays" / settings.overlay, *components],
        "images": [{"name": "vllm-spyre", "newName": settings.get("IMAGE")}],
        "patches": patches,
        **more,
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        _write(folder, top)
        if example:
            _write(folder / "example", example)
        return kubectl("kustomize", str(folder))


def _write(folder: Path, kustomization: dict[str, Any]) -> None:
    # JSON is YAML, and keeps every setting a plain string. kustomize takes only relative paths.
    folder.mkdir(exist_ok=True)
    text = json.dumps(kustomization, default=lambda path: os.path.relpath(path, folder))
    (folder / "kustomization.yaml").write_text(text)
