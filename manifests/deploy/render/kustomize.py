"""The YAML in manifests/, as objects."""

import copy
import functools
import json
import os
import tempfile
from pathlib import Path

from manifests.deploy.cluster import Object, from_yaml, kubectl
from manifests.deploy.settings import MANIFESTS, Settings


def example(settings: Settings, *components: str) -> list[Object]:
    ordered = tuple(sorted(components, key=lambda name: (name != "llm-d", name)))
    return copy.deepcopy(_example(settings.overlay, settings.example, ordered, settings.namespace))


@functools.cache
def _example(overlay: str, example: str, names: tuple[str, ...], namespace: str) -> list[Object]:
    paths = [MANIFESTS / "overlays" / overlay, *(MANIFESTS / "components" / name for name in names)]
    # keda reads the namespace from the service, so that is set a level down too.
    beneath = {"namespace": namespace, "resources": [MANIFESTS / "examples" / example]}
    return build({"namespace": namespace, "resources": ["beneath"], "components": paths}, beneath)


def build(top: Object, beneath: Object | None = None) -> list[Object]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        _write(folder, top)
        if beneath:
            _write(folder / "beneath", beneath)
        return from_yaml(kubectl("kustomize", str(folder)))


def _write(folder: Path, kustomization: Object) -> None:
    # JSON is YAML. kustomize takes only relative paths.
    folder.mkdir(exist_ok=True)
    text = json.dumps(kustomization, default=lambda path: os.path.relpath(path, folder))
    (folder / "kustomization.yaml").write_text(text)
