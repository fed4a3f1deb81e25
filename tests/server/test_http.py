"""One server, started by stock `vllm serve` with an API key: features, limits and who may call what."""

import json
import re
import socket

import pytest
import requests
import torch

from tests.support.checkpoints import SMOL
from tests.support.engines import reference_model
from tests.support.servers import environment, serve

KEY = {"Authorization": "Bearer open-sesame"}
FLAGS = ["--api-key", "open-sesame", "--max-model-len", "512", "--dtype", "float32", "--max-num-queued-reqs", "200"]
TOOLS = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
OPEN = {"/health", "/ping", "/metrics", "/version"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = environment(VLLM_PORT="tcp://127.0.0.1:8000", VLLM_SPYRE_USE_CB="1", VLLM_SPYRE_MAX_BODY_MB="1")
    flags = [*FLAGS, *TOOLS, "--logits-processors", "tests.support.processors:Scripted"]
    with serve(SMOL, tmp_path_factory.mktemp("http") / "log", *flags, command="vllm", env=env) as running:
        yield running


def complete(server, **body):
    body = {"prompt": "Once upon a time, there was a", "max_tokens": 1, "temperature": 0} | body
    return server.post("/v1/completions", body, headers=KEY)


def chat(server, content, **body):
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 100, "temperature": 0} | body
    return server.post("/v1/chat/completions", body, headers=KEY)


def test_a_ban_ends_with_its_request(server):
    banned, plain = (complete(server, **body).json()["choices"][0]["text"] for body in ({"bad_words": ["young"]}, {}))
    assert banned != plain == " young"


def test_echo_scores_the_prompt(server):
    found = complete(server, echo=True, logprobs=1, max_tokens=0).json()["choices"][0]["logprobs"]
    assert "".join(found["tokens"]) == "Once upon a time, there was a"
    ids = torch.tensor(complete(server, return_token_ids=True).json()["choices"][0]["prompt_token_ids"])
    expected = reference_model(SMOL)(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    assert found["token_logprobs"] == [None, *(pytest.approx(value, abs=1e-3) for value in expected.tolist())]


def test_a_named_tool_is_called_with_its_schema(server):
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris", "Oslo"]}}, "required": ["city"]}
    schema["additionalProperties"] = False
    tool = {"type": "function", "function": {"name": "weather", "strict": True, "parameters": schema}}
    choice = {"type": "function", "function": {"name": "weather"}}
    reply = chat(server, "Weather in Paris?", tools=[tool], tool_choice=choice).json()["choices"][0]["message"]
    assert json.loads(reply["tool_calls"][0]["function"]["arguments"]) == {"city": "Paris"}


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ({"stop_token_ids": [49152], "min_tokens": 2, "max_tokens": 4}, 400, "stop_token_ids"),
        ({"logit_bias": {"49152": 1}}, 400, "logit_bias"),
        ({"prompt": [49152]}, 400, "49152"),
        ({"prompt": [5] * 512}, 400, "512"),
        ({"n": 129, "temperature": 1}, 400, "128"),
        ({"n": 2**63, "temperature": 1}, 400, "128"),
        ({"prompt": ["a"] * 2049}, 400, "2048"),
        ({"messages": [{}] * 40000}, 400, "JSON objects"),
        ({"stop": ["\ud800"]}, 400, "surrogate"),
        ({"prompt": ["a"] * 100, "n": 100, "temperature": 1}, 503, "busy"),
        ({"prompt": "a" * 2**20}, 413, "VLLM_SPYRE_MAX_BODY_MB"),
        ({"structured_outputs": {"regex": "(["}}, 400, "regex"),
        ({"vllm_xargs": {"act": "raise"}, "max_tokens": 9}, 500, "Scripted"),
        ({"vllm_xargs": {"act": "poison"}}, 500, "not finite"),
    ],
)
def test_a_bad_request_gets_its_cause_and_harms_nobody(server, body, status, named):
    reply = complete(server, **body)
    assert (reply.status_code, named in reply.text) == (status, True), reply.text
    assert complete(server).json()["choices"][0]["text"] == " young"


def test_a_body_of_unstated_length_is_limited_too(server):
    reply = requests.post(f"{server.url}/v1/completions", (b" " * 2**16 for _ in range(17)), headers=KEY, timeout=60)
    assert reply.status_code == 413


def test_every_route_but_the_probes_needs_the_key(server):
    routes = re.findall(r"Route: (\S+), Methods: (\w+)", server.log.read_text())
    assert {"/invocations", "/tokenize", "/health_generate"} <= {path for path, _ in routes}
    for path, method in routes:
        status = requests.request(method, server.url + path, json={}, timeout=60).status_code
        assert status == (200 if path in OPEN else 401), path


def test_the_log_names_the_back_end_and_holds_no_key_or_prompt(server):
    chat(server, "my-private-question")
    chat(server, "my-private-question", max_tokens=-1)
    log = server.log.read_text()
    assert "back end: eager" in log and log.count("VLLM_SPYRE_USE_CB") == 1
    assert "sesame" not in log and "my-private" not in log


def test_the_metrics_count_steps(server):
    def read(name):
        return float(re.search(rf"^{re.escape(name)} (\S+)$", server.get("/metrics").text, re.MULTILINE)[1])

    names = ('spyre_step_seconds_count{kind="decode"}', 'spyre_slots_total{kind="prefill"}', "spyre_host_seconds_count")
    before = [read(name) for name in names]
    complete(server, prompt=[9] * 10, max_tokens=5, ignore_eos=True)
    assert [read(name) - start for name, start in zip(names, before)] == [4, 10, 4]
    assert 'spyre_build_info{backend="eager"' in server.get("/metrics").text


def test_no_image_is_fetched_from_a_domain_that_was_not_allowed(tiny, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as host, serve(tiny("llava-next"), tmp_path / "log") as vision:
        image = {"type": "image_url", "image_url": {"url": f"http://127.0.0.1:{host.getsockname()[1]}/a.png"}}
        reply = chat(vision, [image])
        assert reply.status_code == 400 and "allowed domains" in reply.text
        host.setblocking(False)
        with pytest.raises(BlockingIOError):
            host.accept()
