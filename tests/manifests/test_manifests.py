"""The manifests agree with each other and with the server. `make test-cluster` checks what kustomize makes of them."""

import pytest
import yaml

from manifests.deploy.settings import MANIFESTS, choices
from tests.cluster.kserve import pods
from vllm_spyre import ENVIRONMENT


def load(path):
    return list(yaml.safe_load_all((MANIFESTS / path).read_text()))


[RUNTIME] = load("runtime/servingruntime.yaml")
[SERVICE] = load("service/inferenceservice.yaml")


@pytest.fixture(params=choices("examples"))
def pod(request):
    [example] = load(f"examples/{request.param}/model.yaml")
    assert example["metadata"]["name"] == request.param, "`make deploy` finds a service by its folder's name"
    return pods.merged(pods.merge(SERVICE, example), RUNTIME)


@pytest.fixture
def container(pod):
    return pod["spec"]["containers"][0]


@pytest.fixture
def flags(container):
    return dict(argument.split("=", 1) for argument in container["args"][1:])


@pytest.fixture(scope="module")
def parser():
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    return ServeSubcommand().subparser_init(FlexibleArgumentParser().add_subparsers())


def test_the_server_accepts_the_flags(parser, container):
    parsed, unknown = parser.parse_known_args(container["args"])
    assert not unknown and parsed.model_tag == "/mnt/models"
    assert parsed.mm_processor_cache_gb == 0.25


def test_one_port_serves_probes_and_metrics(pod, container, flags):
    service, _ = load("components/monitoring/servicemonitor.yaml")
    [policy] = load("components/network-policy/networkpolicy.yaml")
    ports = {container[probe]["httpGet"]["port"] for probe in ("startupProbe", "readinessProbe", "livenessProbe")}
    ports |= {container["ports"][0]["containerPort"], int(pod["metadata"]["annotations"]["prometheus.io/port"])}
    ports |= {service["spec"]["ports"][0]["port"], policy["spec"]["ingress"][-1]["ports"][0]["port"]}
    assert ports == {int(flags["--port"])}


def test_a_draining_pod_is_not_ready_and_is_left_alive(container, flags):
    paths = [container[probe]["httpGet"]["path"] for probe in ("startupProbe", "livenessProbe", "readinessProbe")]
    assert paths == ["/health", "/health", "/ready"]
    assert set(paths) <= set(flags["--disable-access-log-for-endpoints"].split(","))


def test_a_card_for_each_rank_from_the_spyre_scheduler(pod, container, flags):
    assert container["resources"]["limits"]["ibm.com/spyre_pf"] == flags.get("--tensor-parallel-size", "1")
    assert pod["spec"]["schedulerName"] == "spyre-scheduler"


def test_time_budgets_nest(pod, container, flags):
    env, annotations = {item["name"]: item["value"] for item in container["env"]}, pod["metadata"]["annotations"]
    start = container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"]
    assert start >= 3600
    assert int((ENVIRONMENT | env)["VLLM_ENGINE_READY_TIMEOUT_S"]) > start
    assert int(env["VLLM_SPYRE_GLOO_TIMEOUT_MINUTES"]) * 60 > start
    stop = int(container["lifecycle"]["preStop"]["exec"]["command"][-1]) + int(flags["--shutdown-timeout"])
    assert pod["spec"]["terminationGracePeriodSeconds"] > stop
    assert annotations["haproxy.router.openshift.io/timeout"] == f"{SERVICE['spec']['predictor']['timeout']}s"


def test_closed_by_default(pod):
    assert pod["metadata"]["annotations"]["security.opendatahub.io/enable-auth"] == "true"
    assert pod["metadata"]["labels"]["networking.kserve.io/visibility"] == "cluster-local"
    assert pod["spec"]["enableServiceLinks"] is False


def test_selectors_find_the_pod(pod):
    service, monitor = load("components/monitoring/servicemonitor.yaml")
    [policy] = load("components/network-policy/networkpolicy.yaml")
    for selector in (service["spec"]["selector"], policy["spec"]["podSelector"]["matchLabels"]):
        assert selector.items() <= pod["metadata"]["labels"].items()
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_tmp_and_shared_memory_are_mounted(pod, container):
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert "emptyDir" in mounted["/tmp"] and mounted["/dev/shm"]["emptyDir"]["medium"] == "Memory"


def test_llm_d_gets_the_runtimes_flags():
    [service] = load("components/llm-d/llminferenceservice.yaml")
    shared = {word for word in RUNTIME["spec"]["containers"][0]["args"] if not word.startswith("--served-model-name")}
    assert shared <= set(service["spec"]["template"]["containers"][0]["command"])
