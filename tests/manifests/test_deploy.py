"""The parts of `make deploy` that need no kubectl. `make test-cluster` runs the whole."""

import ast
import random
import shlex
import subprocess
import sys

import pytest

from manifests.deploy import Refused, flags, obstacles, platforms, storage
from manifests.deploy.actions import unused
from manifests.deploy.render.service import objects_of
from manifests.deploy.render.workload import LABEL, OWNER, USES
from manifests.deploy.settings import MANIFESTS, Settings

TP = "--tensor-parallel-size"


def test_a_fresh_clone_needs_no_package():
    nodes = [node for path in MANIFESTS.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"manifests"}


def test_settings_forgive_spaces_case_and_line_ends():
    typed = {"OVERLAY": " CPU\r\n", "NAMESPACE": "Serving ", "COMPONENTS": "Keda, expose\r", "IMAGE": " a.io/b:V1\r\n"}
    settings = Settings(typed | {"STORAGE_URI": "HF://Org/Model\r", "PLATFORM": "RHOAI-2.25 "})
    assert (settings.overlay, settings.namespace, settings.name) == ("cpu", "serving", "smollm2")
    assert settings.components == {"keda", "monitoring", "expose"}
    assert (settings.get("IMAGE"), settings.storage_uri) == ("a.io/b:V1", "hf://Org/Model")
    assert platforms.named(settings).name == "rhoai-2.25"


@pytest.mark.parametrize(("typed", "size"), [("96Gi", "96Gi"), ("96 GiB", "96Gi"), ("96gb", "96G"), ("512m", "512M")])
def test_a_size_is_read_as_it_was_meant(typed, size):
    assert Settings({"MEMORY": typed}).get("MEMORY") == size


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("IMAGE", "", "Set IMAGE"),
        ("IMAGE", "a\nkind: Secret", "Set IMAGE"),
        ("IMAGE", "https://quay.io/you/vllm:1", "Set IMAGE"),
        ("IMAGE", "quay.io/You/VLLM:1", "lower case"),
        ("STORAGE_URI", "https://huggingface.co/org/model", "hf://org/model"),
        ("FLAGS", "--host 127.0.0.1", "Leave --host out"),
        ("FLAGS", '--hf-overrides "{"hunter2": 1}"', "--hf-overrides is not valid JSON"),
        ("FLAGS", "--hf-overrides={'a': 1}", "--hf-overrides is not valid JSON"),
        ("FLAGS", '--hf-overrides {"a": 1', "--hf-overrides is not valid JSON"),
        ("NAMESPACE", "--all-namespaces", "Set NAMESPACE"),
        ("NAME", "3b", "a letter first"),
        ("NAME", "n" * 43, "Shorten NAME or NAMESPACE by 1"),
        ("OVERLAY", "../runtime", "Choose from: cpu, spyre"),
        ("OVERLAY", "cpu spyre", "Choose from: cpu, spyre"),
        ("EXAMPLE", "gpt", "granite-8b"),
        ("COMPONENTS", "keda,nope", "compile-cache"),
        ("COMPONENTS", "llm-d,keda", "leave out keda"),
        ("PLATFORM", "rhoai-2.16", "Choose from: rhoai-2.25"),
        ("STORAGE_URI", "org/model", "hf://org/model"),
        ("STORAGE_URI", "hf://org/model/folder", "hf://org/model"),
        ("STORAGE_URI", "https://user:hunter2@host/model.tar", "holds a password"),
        ("MEMORY", "96", "with its unit"),
        ("MEMORY", "0Gi", "with its unit"),
        ("CARDS", "0", "Set CARDS"),
        ("CPUS", "many", "Set CPUS"),
        ("DOWNLOAD_PROXY", "user:hunter2@proxy:3128", "Set DOWNLOAD_PROXY"),
        ("DOWNLOAD_CA", "/no/such/file", "No such file"),
        ("DOWNLOAD_CA", __file__, "PEM certificates"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "Export AWS_ACCESS_KEY_ID too"),
        ("FLAGS", "--hf_token hunter2", "Export HF_TOKEN"),
        ("FLAGS", "--api-key=hunter2", "COMPONENTS=api-key"),
        ("FLAGS", "--port 9000", "use 8000"),
        ("FLAGS", "org/model", "STORAGE_URI"),
        ("FLAGS", "--a 'hunter2", "not closed"),
    ],
)
def test_a_wrong_setting_is_named_and_not_repeated(name, value, message):
    settings = Settings({"IMAGE": "a.io/b:1", name: value})
    with pytest.raises(Refused, match=message) as refusal:
        _ = settings.get("IMAGE"), settings.components, settings.storage_uri, platforms.named(settings)
        _ = [settings.get(name, "") for name in ("MEMORY", "CARDS", "CPUS")], flags.read(settings.text("FLAGS"))
        storage.from_settings(settings, "s3://bucket/model", "ours")
        settings.require_short_host_name()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("image", ["vllm", "Registry.Corp:5000/a/b_c:V1.2-x", f"a.io/b:1@sha256:{'0' * 64}"])
def test_an_image_is_taken_as_a_registry_names_it(image):
    assert Settings({"IMAGE": image}).get("IMAGE") == image


@pytest.mark.parametrize("release", ["", "rhoai-2.25", "rhoai-3.4"])
def test_a_name_that_the_proxy_cannot_take_is_refused(release):
    settings = Settings({"NAME": "n" * 37, "PLATFORM": release})
    with pytest.raises(Refused, match="Shorten NAME to 36"):
        objects_of(settings, platforms.named(settings), storage.Access("ours", {}))


@pytest.mark.parametrize(("setting", "advice"), [("MODEL=org/model", "STORAGE_URI"), ("COMPONENT=keda", "COMPONENTS")])
def test_a_near_miss_of_a_setting_is_not_ignored(setting, advice):
    made = subprocess.run(["make", "manifests", setting], cwd=MANIFESTS.parent, capture_output=True, text=True)
    assert made.returncode and f"Set {advice}" in made.stderr


def test_flags_are_split_as_by_a_shell():
    rng = random.Random(0)
    for _ in range(500):
        words = ["".join(rng.choices("ab-= \t\n'\"\\${}[]#*;`é", k=rng.randrange(6))) for _ in range(rng.randrange(5))]
        assert flags.split(shlex.join(words)) == words
    assert flags.split('--a="b c" \\\r\n  -d e\\ f\r\n') == ["--a=b c", "-d", "e f"]


@pytest.mark.parametrize("value", ['{"a": {"b": "it\'s"}}', '["a", "b"]', "{}"])
def test_json_needs_no_quotes_and_may_have_them(value):
    for typed in (value, shlex.quote(value)):
        assert flags.split(f"--a={typed} --b {typed} -c") == [f"--a={value}", "--b", value, "-c"]


@pytest.mark.parametrize(
    ("line", "cards", "words", "ranks"),
    [
        ("", "", [f"{TP}=4"], 4),
        ("", "2", [f"{TP}=2"], 2),
        ("-tp 2", "", ["-tp", "2"], 2),
        ("-tp=2", "2", ["-tp=2"], 2),
        ("--tensor_parallel_size 8 --tensor-parallel=1", "", ["--tensor_parallel_size", "8", "--tensor-parallel=1"], 1),
    ],
)
def test_cards_and_ranks_follow_each_other(line, cards, words, ranks):
    assert flags.with_cards([f"{TP}=4"], flags.read(line), cards) == (words, ranks)


@pytest.mark.parametrize(("line", "message"), [("-tp 4", "CARDS=2 conflicts"), ("-tp", "whole"), ("-tp=0", "whole")])
def test_cards_and_ranks_that_differ_are_refused(line, message):
    with pytest.raises(Refused, match=message):
        flags.with_cards([], flags.read(line), "2")


def test_a_download_gets_only_its_own_credentials():
    shell = {"HF_TOKEN": "t\r\n", "AWS_ACCESS_KEY_ID": "i", "AWS_SECRET_ACCESS_KEY": "k", "HTTPS_PROXY": "http://mine"}
    values = {uri: storage.from_settings(Settings(shell), uri, "ours").values for uri in ("hf://", "s3://", "pvc://")}
    assert values["hf://"] == {"HF_TOKEN": "t"} and values["pvc://"] == {}
    assert values["s3://"] == {"AWS_ACCESS_KEY_ID": "i", "AWS_SECRET_ACCESS_KEY": "k"}


class OneSecret:
    name = "namespace"

    def __init__(self, data, **annotations):
        self.secret = {"data": data, "metadata": {"annotations": annotations, "resourceVersion": "1"}}

    def find(self, *_):
        return self.secret


@pytest.mark.parametrize(
    ("shell", "values"),
    [({}, {"HF_TOKEN": "old"}), ({"HF_TOKEN": "new"},) * 2, ({"HF_ENDPOINT": "https://elsewhere"},) * 2],
)
def test_a_stored_token_is_kept_but_not_for_another_hub(shell, values):
    access = storage.from_settings(Settings(shell), "hf://a/b", "ours")
    assert storage.from_cluster(OneSecret({"HF_TOKEN": "b2xk"}), access, "hf://a/b", "ours").values == values


def test_a_secret_that_was_made_for_kserve_keeps_its_endpoint():
    notes = {"serving.kserve.io/s3-endpoint": "minio:9000", "serving.kserve.io/s3-usehttps": "0"}
    namespace = OneSecret(dict.fromkeys(storage.REQUIRED["s3"], "YQ=="), **notes)
    access = storage.from_settings(Settings({"STORAGE_SECRET": "theirs"}), "s3://a/b", "ours")
    access = storage.from_cluster(namespace, access, "s3://a/b", "ours")
    assert access.values == {"AWS_ENDPOINT_URL": "http://minio:9000"}
    assert [item["valueFrom"]["secretKeyRef"]["name"] for item in access.env()] == ["theirs", "theirs", "ours"]


def thing(kind, name, labels=LABEL, **metadata):
    return {"kind": kind, "metadata": {"name": name, "labels": labels, **metadata}}


def test_only_what_no_service_needs_is_removed():
    def service(runtime, labels=LABEL):
        return thing("InferenceService", "any", labels) | {"spec": {"predictor": {"model": {"runtime": runtime}}}}

    def removed(*services):
        return {item["metadata"]["name"] for item in unused(objects, list(services), "a")}

    objects = [
        thing("ServingRuntime", "vllm-spyre"),
        thing("ServingRuntime", "vllm-spyre-a", {OWNER: "a"}, annotations={USES: ""}),
        thing("ServingRuntime", "vllm-spyre-b", {OWNER: "b"}, annotations={USES: "Secret/vllm-spyre-api-key"}),
        thing("Secret", "vllm-spyre-api-key"),
        thing("Secret", "the-users-own"),
        thing("Service", "vllm-spyre-predictor", ownerReferences=["KServe's"]),
    ]
    assert removed() == {"vllm-spyre", "vllm-spyre-a", "vllm-spyre-api-key"}
    assert removed(service("vllm-spyre-a"), service("vllm-spyre-b")) == {"vllm-spyre"}
    assert removed(service("vllm-spyre")) == {"vllm-spyre-a"}, "a service of 0.1.0 may need anything"
    assert removed(service("vllm-spyre", labels={})) == {"vllm-spyre-a", "vllm-spyre-api-key"}


def pod(state=None, restarts=0, **status):
    crash = {"terminated": {"exitCode": 1, "reason": "Error", "message": "too few cards"}}
    container = {"name": "server", "state": state, "restartCount": restarts, "lastState": crash if restarts else {}}
    spec = {"schedulerName": "spyre-scheduler", "containers": [{}], "nodeName": "node" if state else None}
    return {
        "metadata": {"uid": "1"},
        "spec": spec,
        "status": {"containerStatuses": [container] * bool(state), **status},
    }


def test_one_crash_is_borne_and_two_are_not():
    assert obstacles.of_pod(pod({"running": {}}, restarts=5), [], []).patience is None
    assert obstacles.of_pod(pod({"terminated": {"exitCode": 1}}), [], []).patience is None
    second = obstacles.of_pod(pod({"waiting": {"reason": "CrashLoopBackOff"}}, restarts=1), [], [])
    assert second.patience == 0 and "too few cards" in second.text


def test_a_missing_scheduler_ends_the_wait_and_a_growing_cluster_does_not():
    silent = obstacles.of_pod(pod(), [], [])
    assert silent.patience and "No answer from spyre-scheduler" in silent.text
    full = pod(conditions=[{"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available"}])
    growing = {"involvedObject": {"uid": "1"}, "reason": "TriggeredScaleUp", "message": "1->2"}
    assert obstacles.of_pod(full, [], []).patience and obstacles.of_pod(full, [], [growing]).patience is None


def test_a_full_volume_names_its_setting():
    evicted = pod(phase="Failed", reason="Evicted", message='Usage of EmptyDir volume "model" exceeds the limit "1Gi".')
    obstacle = obstacles.of_pod(evicted, [], [])
    assert obstacle.patience == 0 and "Raise DISK" in obstacle.text


@pytest.mark.parametrize(
    ("reason", "is_final"),
    [
        *((reason, False) for reason in ("", "MinimumReplicasUnavailable", "ProgressDeadlineExceeded")),
        *((reason, False) for reason in ("Predictor ingress not created", "HTTPRoutesNotReady", "WaitingForGateway")),
        *((reason, True) for reason in ("ReconcileFailed", "CombineBaseError", "ConfigNotFound", "Stopped")),
    ],
)
def test_which_of_kserves_conditions_end_the_wait(reason, is_final):
    service = {"status": {"conditions": [{"type": "Ready", "status": "False", "reason": reason}]}}
    assert bool(obstacles.of_service(service)) == is_final
