"""Every overlay, example and component, against the CRDs and the webhook's rules of each release, and a pod on each."""

import functools
import json
import os

import pytest
import yaml

from manifests.deploy import Refused, platforms, storage
from manifests.deploy.cluster import Namespace
from manifests.deploy.render import dashboard, job, service, weights
from manifests.deploy.settings import WITH_LLM_D, Settings, choices
from tests.cluster import api
from tests.cluster.kserve import controller, pods, releases
from tests.cluster.support import MEANT, TYPED, Site, paste
from tests.image.support import ROOT, output, run

NAMESPACE = "validation"
OVERLAYS, EXAMPLES, COMPONENTS = map(choices, ("overlays", "examples", "components"))
TOGETHER = [",".join(sorted(set(COMPONENTS) - {"llm-d"})), ",".join(sorted(WITH_LLM_D))]
# What KServe's own containers download, and so what Pod Security refuses where nothing fills their settings in.
INJECTED = {"granite-8b-tp4"}


@pytest.fixture(scope="module", params=releases.RELEASES)
def release(request):
    releases.install(request.param)
    for name, level in ((NAMESPACE, "restricted"), ("lenient", "baseline")):
        api.make("v1", "Namespace", name, metadata={"labels": {"pod-security.kubernetes.io/enforce": level}})
    return releases.RELEASES[request.param]


def settings_of(**given):
    return Settings({"IMAGE": os.environ["IMAGE"], "NAMESPACE": NAMESPACE, **given})


def rendered(release, **given):
    settings = settings_of(**{"PLATFORM": release.name} | given)
    access = storage.from_settings(settings, weights.storage_uri(settings), "download")
    return service.objects_of(settings, platforms.named(settings), access)


def refusal(item):
    answer = api.apply(item, dryRun="All")
    return "" if answer.ok else answer.json()["message"]


def as_pod(template, namespace=NAMESPACE):
    metadata = {"name": "server", "namespace": namespace}
    return pods.merge(template, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata})


def pod_of(objects, release, namespace=NAMESPACE):
    kinds = {item["kind"]: item for item in objects}
    if "LLMInferenceService" in kinds:
        return as_pod(controller.llm_pod(kinds["LLMInferenceService"], release), namespace)
    return as_pod(pods.predictor(kinds["InferenceService"], kinds["ServingRuntime"], release), namespace)


def validate(objects):
    assert objects and not [message for message in map(refusal, objects) if message]


def test_the_manual_has_each_release():
    assert list(platforms.RELEASES) == list(releases.RELEASES)
    assert all(f"| `{name}` |" in (ROOT / "docs/platforms.md").read_text() for name in releases.RELEASES)


def test_the_cluster_tells_what_its_name_would(release):
    found, known = platforms.detect(), platforms.RELEASES[release.name]
    mode = platforms.accepted_mode(Namespace(NAMESPACE), rendered(release)[-1])
    # Every release here has the one CRD of a HardwareProfile.
    told = vars(found) | {"name": known.name, "mode": mode, "profile_version": known.profile_version}
    if release.name == "rhoai-3.4":  # it looks like 3.5, so a name that is too long ends in a failed condition
        told["longest_guarded_name"] = known.longest_guarded_name
    assert told == vars(known)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_example_is_valid_on_every_overlay(release, overlay):
    for example in EXAMPLES:
        objects = rendered(release, OVERLAY=overlay, EXAMPLE=example)
        is_refused = example in INJECTED and not release.is_rhoai
        assert ("PodSecurity" in refusal(pod_of(objects, release))) == is_refused
        pod = pod_of(objects, release, "lenient" if is_refused else NAMESPACE)
        validate([*objects, pod])
        server = pod["spec"]["containers"][0]
        cards = [name for name in server["resources"]["limits"] if name.startswith("ibm.com/")]
        assert cards == {"cpu": [], "spyre-s390x": ["ibm.com/spyre_vf"]}.get(overlay, ["ibm.com/spyre_pf"])
        assert pod["spec"]["schedulerName"] == ("spyre-scheduler" if cards else "default-scheduler")
        assert server["image"] == os.environ["IMAGE"]
        has_key = any(variable["name"] == "VLLM_API_KEY" for variable in server["env"])
        assert has_key != release.is_rhoai, "exactly one of the key and the proxy guards it"


@pytest.mark.parametrize("components", COMPONENTS + TOGETHER, ids=[*COMPONENTS, "all", "all-with-llm-d"])
def test_every_component_is_valid_on_every_overlay(release, components):
    for overlay in OVERLAYS:
        given = {"OVERLAY": overlay, "COMPONENTS": components, "PULL_SECRET": "registry"}
        if "llm-d" in components and not release.llm_d:
            with pytest.raises(Refused, match=f"{release.name} cannot run llm-d"):
                rendered(release, **given)
            continue
        objects = rendered(release, **given)
        pod = pod_of(objects, release)
        validate([*objects, pod])
        is_default = components == "api-key" and not release.is_rhoai
        assert (objects == rendered(release, **given | {"COMPONENTS": ""})) == is_default
        assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
        assert "/tmp" in [mount["mountPath"] for mount in pod["spec"]["containers"][0]["volumeMounts"]]
        assert "filled-in" not in json.dumps(objects)


@pytest.mark.parametrize("uri", ["hf://org/model:v1", "s3://bucket/model", "pvc://claim/model"])
def test_a_model_of_your_own_is_valid_and_restricted(release, uri):
    given = {"NAME": "mine", "STORAGE_URI": uri, "CARDS": "2", "MEMORY": "96Gi", "CPUS": "8", "DISK": "40Gi"}
    given |= {"HF_TOKEN": "a", "AWS_ACCESS_KEY_ID": "b", "AWS_SECRET_ACCESS_KEY": "c", "DOWNLOAD_PROXY": "http://d"}
    given |= {"DOWNLOAD_CA": str(api.folder() / "test.crt")}
    for components in ["", "llm-d"][: 1 + release.llm_d]:
        objects = rendered(release, COMPONENTS=components, **given)
        validate([*objects, pod_of(objects, release)])
    settings = settings_of(**given)
    claim, batch = job.objects_of(settings, storage.from_settings(settings, uri, "download"))
    validate([claim, batch, as_pod(batch["spec"]["template"])])


def test_what_make_prints_by_default_suits_all_but_one(release):
    settings = [f"NAMESPACE={NAMESPACE}", f"COMPONENTS={TOGETHER[0]}"]
    refusals = "".join(map(refusal, printed(*settings)))
    assert "only supported for raw deployment" in refusals if release.name == "kserve-0.16" else not refusals


@functools.cache
def printed(*settings):
    return list(yaml.safe_load_all(output("make", "--silent", "manifests", *settings)))


def test_kustomize_alone(release, tmp_path):
    """As the manual has it."""
    text = (ROOT / "docs/platforms.md").read_text().split("```yaml\n")[1].split("```")[0]
    text = text.replace("manifests/", f"{os.path.relpath(ROOT, tmp_path)}/manifests/")
    (tmp_path / "kustomization.yaml").write_text(text.replace("namespace: granite", f"namespace: {NAMESPACE}"))
    objects = list(yaml.safe_load_all(output("kubectl", "kustomize", tmp_path)))
    assert bool("".join(map(refusal, objects))) == (release.name == "kserve-0.16")


def test_the_dashboard_gets_the_same_runtime(release):
    platform = platforms.RELEASES[release.name]
    for overlay in set(OVERLAYS) - {"cpu"}:
        if not release.is_rhoai:
            with pytest.raises(Refused, match=f"{release.name} has no OpenShift AI dashboard"):
                dashboard.objects_of(settings_of(OVERLAY=overlay), platform)
            continue
        template, profile = dashboard.objects_of(settings_of(OVERLAY=overlay), platform)
        # Only OpenShift knows the Template kind, so its content is validated.
        [inner] = template["objects"]
        validate([pods.merge(inner, {"metadata": {"namespace": NAMESPACE}}), profile])
        [runtime, _] = rendered(release, OVERLAY=overlay, STORAGE_URI="pvc://models")
        assert inner["spec"]["containers"] == runtime["spec"]["containers"]
        assert inner["spec"].get("schedulerName") == ("spyre-scheduler" if release.llm_d else None)
        card = profile["spec"]["identifiers"][-1]["identifier"]
        assert inner["metadata"]["annotations"]["opendatahub.io/recommended-accelerators"] == f'["{card}"]'


def test_validation_can_fail(release):
    objects = rendered(release)
    pod, ours = pod_of(objects, release), objects[-1]
    pod["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
    assert "violates PodSecurity" in refusal(pod)
    assert "timeOut" in refusal(pods.merge(ours, {"spec": {"predictor": {"timeOut": 1}}}))
    assert "raw deployment" in refusal(pods.merge(ours, {"metadata": {"annotations": {platforms.MODE: "Knative"}}}))
    with pytest.raises(ValueError, match="placeholders"):
        pods.fill({"args": ["{{ x }}"]}, {})


def holds(words, run_of_words):
    return any(words[start : start + len(run_of_words)] == run_of_words for start in range(len(words)))


def test_it_gets_a_pod_and_every_flag_as_text(release):
    """As an InferenceService, and as an LLMInferenceService beside it where the release has that."""
    site = Site()
    site.restrict()
    try:
        printed = site.echo("plain", FLAGS=TYPED, CARDS=2)
        assert holds(paste(printed)["argv"], [*MEANT, "--tensor-parallel-size=2"])
        assert site.pod("plain")["spec"]["containers"][0]["resources"]["limits"]["ibm.com/spyre_pf"] == "2"
        llm_d = {"COMPONENTS": "llm-d", "REPLICAS": 1, "FLAGS": TYPED}
        if not release.llm_d:
            assert "This cluster cannot run llm-d" in site.echo("routed", check=False, **llm_d)
            return
        printed = site.echo("routed", **llm_d)
        if release.is_rhoai:  # there is no oc, and the certificate is not of a pod's address
            assert "oc whoami" in printed and "https://" in printed
            with pytest.warns(match="Unverified"):
                argv = site.ask("routed", scheme="https", verify=False).json()["argv"]
        else:
            argv = paste(printed)["argv"]
        assert argv[:4] == ["serve", "example/stub", "--served-model-name", "routed"] and holds(argv, MEANT)
    finally:
        site.remove()


def test_kedas_query_follows_the_served_name():
    release = releases.RELEASES["rhoai-3.5"]
    for flags, name in (("", "mine"), ("""--served_model_name 'org/a "b"' other""", r"org/a \"b\"")):
        objects = rendered(release, NAME="mine", COMPONENTS="keda", FLAGS=flags)
        metric = objects[-1]["spec"]["predictor"]["autoScaling"]["metrics"][0]["external"]["metric"]
        assert f'{{model_name="{name}",inference_service="mine",' in metric["query"]
        assert metric["namespace"] == NAMESPACE
        assert '"targetLabel": "inference_service"' in json.dumps(objects)


def test_alerts(tmp_path):
    objects = rendered(releases.RELEASES["rhoai-3.5"], COMPONENTS="monitoring")
    [rules] = [item["spec"] for item in objects if item["kind"] == "PrometheusRule"]
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    (tmp_path / "cases.yaml").write_text((ROOT / "tests/cluster/alert-cases.yaml").read_text())
    assert "SUCCESS" in run("promtool", "check", "rules", "rules.yaml", cwd=tmp_path).stdout
    assert "SUCCESS" in run("promtool", "test", "rules", "cases.yaml", cwd=tmp_path).stdout
