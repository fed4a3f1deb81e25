"""The dashboard and the alerts, in a real Prometheus that scrapes servers on the simulated card. No cluster runs."""

import json
import math
import random
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import pytest
import requests
import yaml

from tests.support import checkpoints
from tests.support.engines import events
from tests.support.servers import ROOT, environment, eventually, serve

FOLDER = ROOT / "manifests/components/monitoring/dashboard"
DASHBOARD = json.loads((FOLDER / "vllm-spyre.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"]}
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}

# Both servers answer to this, and no service has it as its name.
MODEL = "acme/model"
# The namespace, the service, the pod, and the server that plays it. Two replicas share a server, to save its start.
PODS = [
    ("team", "chat", "chat-0", "decoder"),
    ("team", "chat-embedder", "chat-embedder-0", "encoder"),
    ("other", "chat", "chat-1", "decoder"),
    ("other", "chat", "chat-2", "decoder"),
]
CHAT, EMBEDDER, REPLICAS = ("team", "chat"), ("team", "chat-embedder"), ("other", "chat")
PLACES, CLIENTS, CHUNK, BLOCK, BLOCKS = 4, 7, 128, 64, 65
SHARED_PROMPT, LONGEST_PROMPT, REPLY = 128, 300, 32
# rate() stretches its samples to the ends of its range, by up to a scrape at each.
RATE_ERROR = 0.1


def objects(*command):
    text = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    return {item["kind"]: item for item in yaml.safe_load_all(text)}


@pytest.fixture(scope="module")
def deployed():
    return objects("make", "--silent", "manifests", "IMAGE=example.com/vllm-spyre", "COMPONENTS=monitoring")


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("dashboard")


@pytest.fixture(scope="module")
def servers(work):
    def start(name, *flags):
        model = checkpoints.build(name, work / name, small=True)
        env = environment(card=True, CARD_LOG=str(work / f"{name}.card"), CARD_TIME_SCALE="1")
        env["VLLM_SPYRE_SPECULATION"] = "0"  # clients cannot count the slots that drafts read
        flags = (f"--served-model-name={MODEL}", "--max-model-len=512", f"--max-num-seqs={PLACES}", *flags)
        return serve(model, work / f"{name}.log", *flags, env=env)

    (work / "roberta").mkdir()
    sizes = (f"--max-num-batched-tokens={CHUNK}", f"--num-gpu-blocks-override={BLOCKS}")
    with start("granite", *sizes, "--enable-prompt-tokens-details") as decoder, start("roberta") as encoder:
        yield {"decoder": decoder, "encoder": encoder}


def scrape_job(job, endpoint, servers):
    """What the Prometheus operator makes of a ServiceMonitor's endpoint, with a list in place of discovery."""
    targets = [
        {
            "targets": [servers[server].url.removeprefix("http://")],
            "labels": {
                "namespace": namespace,
                "service": job,
                "pod": pod,
                "container": "kserve-container",
                "endpoint": endpoint["port"],
                "__meta_kubernetes_pod_label_serving_kserve_io_inferenceservice": service,
            },
        }
        for namespace, service, pod, server in PODS
    ]
    rules = [
        {re.sub("([A-Z])", r"_\1", field).lower(): value for field, value in rule.items()}
        for rule in endpoint["relabelings"]
    ]
    return {"job_name": job, "metrics_path": endpoint["path"], "static_configs": targets, "relabel_configs": rules}


@dataclass
class Prometheus:
    url: str

    def get(self, path, **parameters):
        reply = requests.get(f"{self.url}/api/v1/{path}", parameters, timeout=60)
        assert reply.ok, reply.text
        return reply.json()["data"]

    def query(self, query):
        return self.get("query", query=query)["result"]

    def await_scrapes(self):
        """Return once every target has been read anew."""
        fresh = f"count(up == 1 and timestamp(up) > {time.time()}) == {2 * len(PODS)}"
        eventually(lambda: self.query(fresh), 60)
        return time.time()


@pytest.fixture(scope="module")
def prometheus(deployed, servers, work):
    [endpoint] = deployed["ServiceMonitor"]["spec"]["endpoints"]
    # Open Data Hub scrapes the same pods under a job of its own, which must not count twice.
    jobs = [scrape_job(job, endpoint, servers) for job in (deployed["Service"]["metadata"]["name"], "chat-metrics")]
    intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config = {"global": intervals, "rule_files": ["rules.yaml"], "scrape_configs": jobs}
    (work / "rules.yaml").write_text(yaml.safe_dump(deployed["PrometheusRule"]["spec"]))
    (work / "prometheus.yaml").write_text(yaml.safe_dump(config))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def ready():
        assert process.poll() is None, "Prometheus has stopped"
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/-/ready", timeout=60).ok

    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    process = subprocess.Popen(["prometheus", *flags], cwd=work)
    try:
        eventually(ready)
        yield Prometheus(f"http://{address}")
    finally:
        process.kill()
        process.wait()


def words(count, seed):
    return random.Random(seed).choices(range(10, checkpoints.WORDS), k=count)


def complete(server, seed, max_tokens=REPLY):
    """Return a reply's usage, and the seconds to its first token."""
    own = random.Random(seed).randint(1, LONGEST_PROMPT - SHARED_PROMPT)
    body = {"model": MODEL, "prompt": words(SHARED_PROMPT, "shared") + words(own, seed), "max_tokens": max_tokens}
    body |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    sent = time.monotonic()
    with server.post("/v1/completions", body, stream=True) as reply:
        reply.raise_for_status()
        chunks = [(time.monotonic(), line) for line in reply.iter_lines(None) if line.startswith(b"data: {")]
    return json.loads(chunks[-1][1].removeprefix(b"data: "))["usage"] | {"first_token": chunks[0][0] - sent}


@dataclass
class Load:
    """What the clients and the card saw, and what the dashboard shows of it."""

    prometheus: Prometheus
    start: float
    first_reply: float
    end: float
    replies: list
    embedded: int
    steps: dict

    @property
    def seconds(self):
        return math.ceil(self.end - self.start)

    def total(self, field):
        return sum(reply[field] for reply in self.replies)

    def plot(self, query, service):
        """Run a query as a panel does. Its last point's rates cover the whole load."""
        values = {"namespace": service[0], "service": service[1], "__rate_interval": f"{self.seconds}s"}
        query = re.sub(r"\$(\w+)", lambda match: values[match[1]], query)
        start = self.end - int(self.end - self.first_reply)
        found = self.prometheus.get("query_range", query=query, start=start, end=self.end, step=1)["result"]
        assert found, f"Empty: {query}"
        lines = [(series["metric"], [float(value) for _, value in series["values"]]) for series in found]
        assert all(math.isfinite(value) for _, points in lines for value in points), f"Not a number: {query}"
        return lines

    def panel(self, title, service=CHAT):
        """The points of each line, by its name in the legend."""
        lines = [
            (target["legendFormat"].replace("{{", "{").replace("}}", "}").format_map(labels), points)
            for target in PANELS[title]["targets"]
            for labels, points in self.plot(target["expr"], service)
        ]
        assert len(dict(lines)) == len(lines), "two lines have one name"
        return dict(lines)

    def overall(self, title, service=CHAT):
        return {name: points[-1] for name, points in self.panel(title, service).items()}


@pytest.fixture(scope="module")
def load(prometheus, servers, work):
    def steps():
        return {kind: events(work / "granite.card", kind) for kind in ("prefill", "decode")}

    warm_up, start = steps(), prometheus.await_scrapes()
    prometheus.await_scrapes()
    texts = {"model": MODEL, "input": [words(count, count) for count in (20, 50, 90)]}
    embedded = servers["encoder"].post("/v1/embeddings", texts).json()["usage"]["prompt_tokens"]
    with ThreadPoolExecutor(CLIENTS) as clients:
        replies = [clients.submit(complete, servers["decoder"], seed) for seed in range(7 * CLIENTS)]
        replies[0].result()
        first_reply = prometheus.await_scrapes()
    replies, end = [reply.result() for reply in replies], prometheus.await_scrapes()
    served = {kind: found[len(warm_up[kind]) :] for kind, found in steps().items()}
    return Load(prometheus, start, first_reply, end, replies, embedded, served)


def test_grafanas_sidecar_gets_the_dashboard(deployed):
    assert deployed["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert json.loads(deployed["ConfigMap"]["data"]["vllm-spyre.json"]) == DASHBOARD


def test_openshifts_console_gets_the_dashboard():
    found = objects("kubectl", "kustomize", FOLDER)["ConfigMap"]
    assert found["metadata"]["namespace"] == "openshift-config-managed"
    assert found["metadata"]["labels"]["console.openshift.io/dashboard"] == "true"
    assert [json.loads(text) for text in found["data"].values()] == [DASHBOARD]
    # What the console can draw, which an export from Grafana would undo.
    assert {panel["type"] for panel in PANELS.values()} == {"graph"}
    assert all(isinstance(variable["query"], str) and variable["hide"] == 0 for variable in VARIABLES.values())


def test_the_variables_list_the_services(prometheus, load):
    def options(name, namespace=""):
        query = VARIABLES[name]["query"].replace("$namespace", namespace)
        selector, label = re.fullmatch(r"label_values\((.*), (.*)\)", query).groups()
        in_grafana = prometheus.get(f"label/{label}/values", **{"match[]": selector})
        in_the_console = [series["metric"][label] for series in prometheus.query(f"count({selector}) by ({label})")]
        assert sorted(in_the_console) == in_grafana
        return in_grafana

    assert list(VARIABLES) == ["datasource", "namespace", "service"]
    assert options("namespace") == ["other", "team"]
    assert options("service", "team") == ["chat", "chat-embedder"]
    assert options("service", "other") == ["chat"]


@pytest.mark.parametrize("service", [CHAT, EMBEDDER, REPLICAS], ids="/".join)
@pytest.mark.parametrize("title", PANELS)
def test_each_panel_has_data(load, title, service):
    if (title, service) == ("Prefix cache hits", EMBEDDER):  # it has no cache
        with pytest.raises(AssertionError, match="Empty"):
            load.panel(title, service)
        return
    top = PANELS[title]["yaxes"][0].get("max", math.inf)
    assert all(0 <= value <= top for points in load.panel(title, service).values() for value in points)


@pytest.mark.parametrize("service", [("team", "absent"), ("absent", "chat")], ids="/".join)
def test_no_query_shows_another_service(load, service):
    for target in (target for panel in PANELS.values() for target in panel["targets"]):
        with pytest.raises(AssertionError, match="Empty"):
            load.plot(target["expr"], service)


def test_a_misspelt_metric_fails(load):
    [target] = PANELS["Generated tokens a second"]["targets"]
    with pytest.raises(AssertionError, match="Empty"):
        load.plot(target["expr"].replace("generation_tokens", "generated_tokens"), CHAT)


def test_a_share_of_nothing_fails(load):
    [target] = PANELS["Padding"]["targets"]
    with pytest.raises(AssertionError, match="Not a number"):
        load.plot(target["expr"].replace(" > 0", ""), CHAT)


def test_tokens_are_those_that_each_services_clients_counted(load):
    prompt, generated = load.total("prompt_tokens"), load.total("completion_tokens")
    counted = {CHAT: [prompt, generated], EMBEDDER: [load.embedded, 0], REPLICAS: [2 * prompt, 2 * generated]}
    for service, tokens in counted.items():
        rates = load.overall("Prompt tokens a second", service) | load.overall("Generated tokens a second", service)
        assert [rate * load.seconds for rate in rates.values()] == pytest.approx(tokens, rel=RATE_ERROR), service


def test_time_to_first_token_is_the_clients(load):
    shown = load.overall("Time to first token")
    waits = sorted(reply["first_token"] for reply in load.replies)
    assert all(lower < higher for lower, higher in pairwise(shown.values()))
    for name, share in {"median": 0.5, "90th percentile": 0.9, "99th percentile": 0.99}.items():
        # The panel knows only the bucket, whose ends are up to 2.5 times apart.
        assert 1 / 3 < shown[name] / waits[int(share * len(waits))] < 3, name
    assert load.overall("Time to first token", EMBEDDER) != shown


def test_the_queue_holds_the_clients_that_have_no_seat(load):
    for service, replicas in {CHAT: 1, EMBEDDER: 0, REPLICAS: 2}.items():
        shown = load.panel("Queue", service)
        assert max(shown["running"]) == PLACES * replicas
        assert (CLIENTS - PLACES) * replicas <= max(shown["waiting"]) <= CLIENTS * replicas
        assert shown["running"][-1] == shown["waiting"][-1] == 0


def test_the_cache_holds_the_running_requests(load):
    [points] = load.panel("KV cache use").values()
    fewest, most = SHARED_PROMPT // BLOCK + PLACES, PLACES * math.ceil((LONGEST_PROMPT + REPLY) / BLOCK)
    assert fewest / BLOCKS <= max(points) <= most / BLOCKS
    assert points[-1] == 0


def cached_tokens(load):
    return sum((reply.get("prompt_tokens_details") or {}).get("cached_tokens", 0) for reply in load.replies)


def test_prefix_hits_are_those_that_the_clients_were_told(load):
    share = cached_tokens(load) / load.total("prompt_tokens")
    assert share > 0 and load.overall("Prefix cache hits") == {"hits": pytest.approx(share, abs=0.01)}


def test_the_busy_share_covers_the_cards_own_time(load):
    card_seconds = sum(step["card_ms"] for steps in load.steps.values() for step in steps) / 1000
    shown = load.overall("Card busy share")["chat-0"]
    assert (1 - RATE_ERROR) * card_seconds / load.seconds <= shown <= 1
    assert load.overall("Card busy share", EMBEDDER)["chat-embedder-0"] < shown


def test_padding_is_what_the_card_ran_beyond_the_clients_tokens(load):
    computed = load.total("prompt_tokens") - cached_tokens(load)
    read = sum(reply["prompt_tokens"] + made for reply in load.replies for made in range(1, REPLY))
    expected = {
        "prefill": 1 - computed / (CHUNK * len(load.steps["prefill"])),
        "decode": 1 - read / sum(step["rows"] * step["width"] for step in load.steps["decode"]),
    }
    assert load.overall("Padding") == pytest.approx(expected, abs=0.01)
    assert load.overall("Padding", REPLICAS) == pytest.approx(expected, abs=0.01)
    assert list(load.overall("Padding", EMBEDDER)) == ["pool"]


@pytest.mark.parametrize("title", ["KV cache use", "Card busy share"])
def test_each_replica_has_its_line(load, title):
    assert [sorted(load.panel(title, service)) for service in (CHAT, REPLICAS)] == [["chat-0"], ["chat-1", "chat-2"]]


def test_each_alert_sees_its_fault(prometheus, servers, load):
    """Last, since it ends a server. alert-cases.yaml covers the long ranges, and how long each alert waits."""
    [group] = prometheus.get("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    # On a busy machine a scrape may take over its second, which reads as a server that is down.
    assert not prometheus.query('count_over_time(ALERTS{alertname!="SpyreServerDown"}[1h])')
    unseen = {rule["name"]: re.sub(r"\[\dm]", "[10s]", rule["query"]) for rule in group["rules"]}

    def await_alert(name):
        query, pods = unseen.pop(name), sorted(pod for *_, pod, server in PODS if server == "decoder")
        eventually(lambda: sorted(series["metric"]["pod"] for series in prometheus.query(query)) == pods, 60)

    server = servers["decoder"]
    with ThreadPoolExecutor(32) as clients:
        for seed in range(32):
            clients.submit(complete, server, seed, max_tokens=100)
        await_alert("SpyreQueueLong")
        engine = server.children()
        for process in engine:
            process.suspend()
        frozen = time.monotonic()
        await_alert("SpyreHostBound")
        await_alert("SpyreEngineStalled")
        time.sleep(max(0, frozen + 20 - time.monotonic()))
        for process in engine:
            process.resume()
        await_alert("SpyreFirstTokenSlow")
        server.process.kill()
        await_alert("SpyreServerDown")
    assert not unseen
