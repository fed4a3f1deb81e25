"""How the releases differ, from KServe's source at the commits in docs/ci.md. It shares nothing with manifests/."""

import functools
import json
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.cluster import api

CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
INITIALIZER = "localhost/vllm-spyre-stand-in:initializer"
KINDS = ("servingruntimes", "inferenceservices", "llminferenceservices")


@dataclass(frozen=True)
class Release:
    name: str
    mode: str  # inference_service_validation.go: the name under which it takes a deploymentStrategy
    renames_mode: bool = True  # inference_service_defaults.go: RawDeployment becomes Standard
    llm_d: bool = True  # it has v1alpha2
    preset_tmp: bool = True  # config-llm-template.yaml mounts /tmp
    llm_tls: bool | None = False  # config_merge.go: GlobalConfig.EnableTLS as installed. None: there is no such field
    long_volume_name: bool = True  # deployment_reconciler.go: the name of the proxy's volume has the service's

    @property
    def is_rhoai(self):
        return self.name.startswith("rhoai")


RELEASES = {
    release.name: release
    for release in (
        Release("rhoai-2.25", "RawDeployment", renames_mode=False, llm_d=False),
        Release("rhoai-3.3", "RawDeployment", renames_mode=False, llm_d=False),
        Release("rhoai-3.4", "Standard", preset_tmp=False, llm_tls=True),
        Release("rhoai-3.5", "Standard", llm_tls=True, long_volume_name=False),
        Release("kserve-0.16", "Standard", renames_mode=False, llm_d=False),
        Release("kserve-0.17", "Standard", preset_tmp=False, llm_tls=None),
        Release("kserve-0.18", "Standard"),
        Release("kserve-0.19", "Standard"),
        Release("kserve-0.20", "Standard"),
    )
}


def crd_folder(crds, name):
    return crds if name == "kserve-0.20" else crds / "releases" / name


def installed():
    file = api.folder() / "release"
    return RELEASES.get(file.read_text()) if file.exists() else None


@functools.cache
def _load(file):
    return yaml.load(file.read_text(), yaml.CSafeLoader)


def _bare_crd(plural, group, kind):
    """Only its presence matters."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    spec = {"group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind}, "versions": [version]}
    return {"apiVersion": CRD[0], "kind": CRD[1], "metadata": {"name": f"{plural}.{group}"}, "spec": spec}


def _until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline, "the API server did not take the CRDs"
        time.sleep(0.3)


def install(name):
    """Replace the release, and with it every service."""
    if installed() is RELEASES[name]:
        return
    crds = Path(os.environ["CRD_DIR"])
    own = [_load(crd_folder(crds, name) / f"{api.KSERVE}_{kind}.yaml") for kind in KINDS]
    openshift = [
        _bare_crd("datascienceclusters", "datasciencecluster.opendatahub.io", "DataScienceCluster"),
        _bare_crd("templates", "template.openshift.io", "Template"),
    ]
    for crd in own + openshift:
        api.call("DELETE", api.path_of(crd))
    _until(lambda: not any(api.call("GET", api.path_of(crd)).ok for crd in own + openshift))
    others = [_load(file) for file in crds.glob("*.yaml") if not file.name.startswith(api.KSERVE) and not installed()]
    wanted = own + others + openshift * RELEASES[name].is_rhoai
    for crd in wanted:
        answer = api.call("POST", api.path(*CRD), json=crd)
        assert answer.ok, answer.text
    for crd in wanted:
        version = f"{crd['spec']['group']}/{crd['spec']['versions'][-1]['name']}"
        where = api.path(version, crd["spec"]["names"]["kind"])
        _until(lambda where=where: api.call("GET", where).ok)
        _until(lambda version=version: f"apis/{version}" in api.call("GET", "/openapi/v3").json()["paths"])

    api.make("v1", "Namespace", "kserve")
    config = {"storageInitializer": json.dumps({"image": INITIALIZER})}
    api.make("v1", "ConfigMap", "inferenceservice-config", "kserve", data=config)
    shutil.rmtree(os.environ["KUBECACHEDIR"], ignore_errors=True)
    (api.folder() / "release").write_text(name)
