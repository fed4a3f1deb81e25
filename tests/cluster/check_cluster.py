"""`make test-cluster`: the manifests against a real API server, and the Prow job on a real kubelet."""

import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml

from manifests import render
from tests.cluster import kserve
from tests.image.support import ROOT, SMALL, junit, output, run
from tests.support.servers import eventually

NAMESPACE = "validation"
OVERLAYS, EXAMPLES, COMPONENTS = map(render.choices, ("overlays", "examples", "components"))
TOGETHER = [",".join(set(COMPONENTS) - {"llm-d"}), ",".join(render.WITH_LLM_D)]
JOB = {"PYTHON": sys.executable, "EXAMPLE": "smollm2", "FLAGS": " ".join(SMALL)}


def get(*what):
    return json.loads(output("kubectl", "get", "--output=json", *what))["items"]


def apply(objects, *options, check=True):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return run("kubectl", "apply", "--server-side", "--validate=strict", "-f-", *options, stdin=text, check=check)


def validate(objects, check=True):
    return apply(objects, "--dry-run=server", "--warnings-as-errors", f"--namespace={NAMESPACE}", check=check)


def rendered(what=render.service, **settings):
    text = what(render.Settings({"IMAGE": os.environ["IMAGE"], "NAMESPACE": NAMESPACE, **settings}))
    return {item["kind"]: item for item in yaml.safe_load_all(text)}


def pod_of(objects):
    if "LLMInferenceService" in objects:
        template = {"metadata": {}, "spec": objects["LLMInferenceService"]["spec"]["template"]}
    else:
        template = kserve.pod(objects["InferenceService"], objects["ServingRuntime"], {"emptyDir": {}})
    return kserve.merge(template, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "server"}})


def job_namespaces():
    return get("namespaces", "--selector=vllm-spyre/smoke-test")


@pytest.fixture(scope="module", autouse=True)
def restricted_namespace():
    run("kubectl", "create", "namespace", NAMESPACE)
    run("kubectl", "label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")


@pytest.fixture
def controller():
    def reconcile():
        seen = set()
        while not done.wait(2):
            for service in get("inferenceservices", "--all-namespaces"):
                version = service["metadata"]["uid"], service["metadata"]["resourceVersion"]
                runtimes = get("servingruntimes", f"--namespace={service['metadata']['namespace']}")
                if runtimes and version not in seen:
                    seen.add(version)
                    objects = kserve.workload(service, runtimes[0], Path(os.environ["CLUSTER_DIR"], "models"))
                    print(apply(objects, check=False).stdout)

    done, thread = threading.Event(), threading.Thread(target=reconcile)
    thread.start()
    yield
    done.set()
    thread.join()


@pytest.mark.parametrize("overlay", OVERLAYS)
@pytest.mark.parametrize("example", EXAMPLES)
def test_every_example_is_valid_on_every_overlay(overlay, example):
    objects = rendered(OVERLAY=overlay, EXAMPLE=example)
    pod = pod_of(objects)
    validate([*objects.values(), pod])
    cards = [name for name in pod["spec"]["containers"][0]["resources"]["limits"] if name.startswith("ibm.com/")]
    assert cards == {"cpu": [], "spyre-s390x": ["ibm.com/spyre_vf"]}.get(overlay, ["ibm.com/spyre_pf"])
    assert pod["spec"]["schedulerName"] == ("spyre-scheduler" if cards else "default-scheduler")
    assert pod["spec"]["containers"][0]["image"] == os.environ["IMAGE"]


@pytest.mark.parametrize("overlay", ["cpu", "spyre"])
@pytest.mark.parametrize("components", COMPONENTS + TOGETHER, ids=[*COMPONENTS, "all", "all-with-llm-d"])
def test_every_component_is_valid(overlay, components):
    objects = rendered(OVERLAY=overlay, COMPONENTS=components, PULL_SECRET="registry")
    pod = pod_of(objects)
    validate([*objects.values(), pod])
    assert objects != rendered(OVERLAY=overlay, PULL_SECRET="registry")
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    assert "filled-in" not in json.dumps(objects)


@pytest.mark.parametrize("overlay", [name for name in OVERLAYS if name != "cpu"])
def test_the_dashboard_gets_the_same_runtime(overlay):
    objects, runtime = rendered(render.dashboard, OVERLAY=overlay), rendered(OVERLAY=overlay)["ServingRuntime"]
    # Only OpenShift knows the Template kind, so its content is validated.
    [inner] = objects.pop("Template")["objects"]
    validate([inner, *objects.values()])
    assert (inner["spec"], inner["metadata"]["annotations"]) == (runtime["spec"], runtime["metadata"]["annotations"])
    card = objects["HardwareProfile"]["spec"]["identifiers"][-1]["identifier"]
    assert inner["metadata"]["annotations"]["opendatahub.io/recommended-accelerators"] == f'["{card}"]'


def test_validation_can_fail():
    objects = rendered()
    pod = pod_of(objects)
    del pod["spec"]["containers"][0]["securityContext"]
    assert "violates PodSecurity" in validate([pod], check=False).stdout
    objects["InferenceService"]["spec"]["predictor"]["timeOut"] = 1
    assert "timeOut" in validate([objects["InferenceService"]], check=False).stdout


def test_alerts(tmp_path):
    (tmp_path / "rules.yaml").write_text(json.dumps(rendered(COMPONENTS="monitoring")["PrometheusRule"]["spec"]))
    (tmp_path / "cases.yaml").write_text((ROOT / "tests/cluster/alert-cases.yaml").read_text())
    assert "SUCCESS" in run("promtool", "check", "rules", "rules.yaml", cwd=tmp_path).stdout
    assert "SUCCESS" in run("promtool", "test", "rules", "cases.yaml", cwd=tmp_path).stdout


def test_deploy_redeploy_and_undeploy(controller):
    settings = ["NAMESPACE= Serving ", "EXAMPLE=smollm2", f"FLAGS={JOB['FLAGS']}"]
    run("make", "deploy", *settings, "COMPONENTS=keda,network-policy", "WAIT=900")
    [first] = get("pods", "--namespace=serving")
    metrics = output(
        "kubectl", "get", "--raw", f"/api/v1/namespaces/serving/pods/{first['metadata']['name']}:8000/proxy/metrics"
    )
    queries = json.dumps([get(kind, "--namespace=serving")[0]["spec"] for kind in ("prometheusrules", "isvc")])
    used = set(re.findall(r"(?:vllm:|spyre_)\w+(?=\{)", queries))
    assert len(used) >= 5 and used <= set(re.findall(r"^[\w:]+", metrics, re.MULTILINE))
    assert get("endpointslices", "--namespace=serving")[0]["endpoints"][0]["addresses"] == [first["status"]["podIP"]]

    # The node has one card, so this ends only if the old pod gives it up.
    run("make", "deploy", *settings, "WAIT=900")
    [second] = get("pods", "--namespace=serving")
    assert second["metadata"]["name"] != first["metadata"]["name"]
    assert "2 passed" in run("make", "deploy-smoke", *settings, PYTEST_ADDOPTS="-k 'back_end or token'").stdout

    run("make", "undeploy", *settings)
    eventually(
        lambda: not get("pods,isvc,servingruntimes,secrets,services,netpol,prometheusrules", "--namespace=serving")
    )


def test_the_job_passes(controller, tmp_path):
    credentials = tmp_path / "registry.json"
    credentials.write_text('{"auths": {"localhost": {"auth": "c2VjcmV0OnNlY3JldA=="}}}')
    run("prow/smoke-test.sh", ARTIFACT_DIR=tmp_path / "out", PULL_SECRET_FILE=credentials, WAIT=900, **JOB)
    passed, failed = junit(tmp_path / "out/junit_smoke.xml")
    assert {"test_chat", "test_runs_on_the_expected_back_end"} <= passed and not failed
    saved = {file.name: file.read_text() for file in (tmp_path / "out").iterdir()}
    assert '<property name="backend" value="sendnn"' in saved["junit_smoke.xml"]
    assert re.search(r"ibm.com/spyre_pf: +1", saved["pods.txt"]) and "Scheduled" in saved["events.txt"]
    assert not re.search(r"c2VjcmV0OnNlY3JldA|(?<![\w:/])[0-9a-f]{64}\b", "".join(saved.values())), "a key was saved"
    eventually(lambda: not job_namespaces())


def test_a_broken_model_fails_the_job_and_leaves_its_logs(controller, tmp_path):
    done = run(
        "prow/smoke-test.sh", check=False, ARTIFACT_DIR=tmp_path, STORAGE_URI="hf://example/truncated", WAIT=900, **JOB
    )
    assert done.returncode and "keeps failing" in done.stdout
    assert junit(tmp_path / "junit_deploy.xml") == (set(), {"ready"})
    assert any("model.safetensors" in log.read_text() for log in tmp_path.glob("*.kserve-container*.log"))
    eventually(lambda: not job_namespaces())


def test_an_aborted_job_cleans_up(tmp_path):
    job = subprocess.Popen(["prow/smoke-test.sh"], cwd=ROOT, env=os.environ | JOB | {"ARTIFACT_DIR": str(tmp_path)})
    eventually(lambda: get("inferenceservices", "--all-namespaces"))
    job.terminate()
    assert job.wait(120) != 0
    eventually(lambda: not job_namespaces())
