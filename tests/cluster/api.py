"""The test cluster's API server, without the start-up time of kubectl."""

import functools
import json
import os
import ssl
from pathlib import Path

import requests
import yaml

KSERVE = "serving.kserve.io"


def folder():
    return Path(os.environ["CLUSTER_DIR"])


def tls_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder() / "test.crt", folder() / "test.key")
    return context


@functools.cache
def _session():
    session = requests.Session()
    session.trust_env = False
    session.verify = str(folder() / "certs/apiserver.crt")
    token = yaml.safe_load((folder() / "kubeconfig").read_text())["users"][0]["user"]["token"]
    session.headers["Authorization"] = f"Bearer {token}"
    return session


def path(version, kind, namespace=None, name=None):
    plural = kind.lower().removesuffix("y") + ("ies" if kind.endswith("y") else "s")
    parts = ["api" if version == "v1" else "apis", version, namespace and f"namespaces/{namespace}", plural, name]
    return "/" + "/".join(filter(None, parts))


def path_of(item):
    return path(item["apiVersion"], item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"])


def call(method, where, **options):
    return _session().request(method, f"https://127.0.0.1:6443{where}", timeout=120, **options)


def get(version, kind, namespace=None, name=None):
    answer = call("GET", path(version, kind, namespace, name))
    if answer.status_code == 404:
        return None if name else []
    answer.raise_for_status()
    return answer.json() if name else [item | {"apiVersion": version, "kind": kind} for item in answer.json()["items"]]


def apply(item, subresource="", **parameters):
    """On the server's side, and strictly. Return the answer, good or bad."""
    parameters |= {"fieldManager": "test", "force": "true", "fieldValidation": "Strict"}
    headers = {"Content-Type": "application/apply-patch+yaml"}
    return call("PATCH", path_of(item) + subresource, data=json.dumps(item), headers=headers, params=parameters)


def make(version, kind, name, namespace=None, metadata=None, **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **(metadata or {})}
    answer = apply({"apiVersion": version, "kind": kind, "metadata": metadata, **fields})
    assert answer.ok, answer.text
    return answer.json()
