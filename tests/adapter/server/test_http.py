"""One server, started by stock `vllm serve` with an API key: features, limits and who may call what."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests
import torch

from tests.load.heavy import image
from tests.support.checkpoints import SMOL
from tests.support.engines import reference_model
from tests.support.servers import environment, eventually, serve

KEY = {"Authorization": "Bearer open-sesame"}
FLAGS = ["--api-key", "open-sesame", "--max-model-len", "512", "--dtype", "float32", "--max-num-queued-reqs", "200"]
TOOLS = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
OPEN = {"/health", "/ping", "/ready", "/metrics", "/version"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = environment(VLLM_PORT="tcp://127.0.0.1:8000", VLLM_SPYRE_USE_CB="1", VLLM_SPYRE_MAX_BODY_MB="4")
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
        ({"n": "90000", "temperature": 1}, 400, "128"),
        ({"prompt": [-1]}, 400, "prompt"),
        ({"allowed_token_ids": [-1]}, 400, "allowed_token_ids"),
        ({"logprobs": 21}, 400, "20"),
        ({"prompt": [5] * 1_200_001}, 400, "JSON values"),
        ({"bad_words": ["a" * 200_000] * 2}, 400, "bad_words"),
        ({"bad_words": list(map(str, range(129)))}, 400, "128"),
        ({"stop": ["a" * 4097]}, 400, "4096"),
        ({"stop": list("abcde")}, 400, "stop"),
        ({"stop_token_ids": list(range(129))}, 400, "128"),
        ({"request_id": "a" * 40_000, "n": 128, "temperature": 1}, 400, "request_id is too large"),
        ({"prompt": [5] * 400, "echo": True, "logprobs": 20, "n": 8, "temperature": 1}, 400, "MAX_REPLY_LOGPROBS"),
        ({"prompt": "a" * 3 * 2**20 + "🙂"}, 413, "emoji"),
        ({"structured_outputs": {"regex": "7[0-9]{3}"}, "stop_token_ids": [39]}, 400, "forbid every token"),
        ({"allowed_token_ids": [2], "min_tokens": 1}, 400, "forbid every token"),
        (
            {"structured_outputs": {"grammar": "root ::= " + " | ".join(f'"a{n}"' for n in range(2500))}},
            400,
            "too complex",
        ),
        ({"structured_outputs": {"choice": ["a" * 2**17]}}, 400, "131072"),
        ({"guided_decoding_backend": "outlines"}, 400, "--structured-outputs-config"),
        ({"messages": [{}] * 40000}, 400, "JSON objects"),
        ({"stop": ["\ud800"]}, 400, "surrogate"),
        ({"prompt": ["a"] * 100, "n": 100, "temperature": 1}, 400, "--max-num-queued-reqs"),
        ({"prompt": "a" * 2**22}, 413, "VLLM_SPYRE_MAX_BODY_MB"),
        ({"structured_outputs": {"regex": "(["}}, 400, "regex"),
        ({"vllm_xargs": {"act": "raise"}, "max_tokens": 9}, 500, "Scripted"),
        ({"vllm_xargs": {"act": "poison"}}, 500, "not finite"),
    ],
)
def test_a_bad_request_gets_its_cause_and_harms_nobody(server, body, status, named):
    reply = complete(server, **body)
    assert (reply.status_code, named in reply.json()["error"]["message"]) == (status, True), reply.text
    assert complete(server).json()["choices"][0]["text"] == " young"


def posts(server):
    paths = re.findall(r"Route: (\S+), Methods: POST", server.log.read_text())
    assert {"/invocations", "/v1/responses", "/v1/messages", "/detokenize", "/generative_scoring"} <= set(paths)
    return [path for path in paths if path not in OPEN]


def test_every_route_checks_its_body(server):
    for path in posts(server):
        reply = server.post(path, {"n": 129}, headers=KEY)
        assert (reply.status_code, "VLLM_MAX_N_SEQUENCES" in reply.text) == (400, True), path


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses", "/tokenize", "/invocations"])
def test_a_list_of_bad_items_costs_no_more_than_one(server, path):
    def errors(count):
        body = {"model": SMOL, "max_tokens": 1, "input" if "responses" in path else "messages": [5] * count}
        return re.search(r"(\d+) validation error", server.post(path, body, headers=KEY).text)[1]

    assert errors(1000) == errors(1)


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/detokenize", {"tokens": [49152]}, "49152"),
        ("/v1/responses", {"input": [{}] * 2049}, "2048 items"),
        ("/v1/messages", {"guided_regex": "a"}, "output_config"),
        ("/generative_scoring", {"query": "a", "items": ["a"] * 201, "label_token_ids": [5]}, "queued-reqs"),
        ("/generative_scoring", {"query": "a", "items": ["a" * 2**19], "label_token_ids": [5]}, "524288"),
        ("/generative_scoring", {"query": [-1], "items": [[5]], "label_token_ids": [5]}, "-1"),
        ("/v1/chat/completions/batch", {"messages": [[{"role": "user", "content": "a"}]] * 201}, "queued-reqs"),
        ("/tokenize", {"prompt": "a1" * 2**20}, "131072"),
    ],
)
def test_other_routes_name_the_cause_too(server, path, body, named):
    reply = server.post(path, body, headers=KEY)
    assert (reply.status_code, named in reply.text) == (400, True), reply.text


def test_removed_fields_are_honoured(server):
    assert chat(server, "Hi", guided_choice=["Oslo"]).json()["choices"][0]["message"]["content"] == "Oslo"
    schema = {"enum": ["Oslo"]}
    assert (
        complete(server, guided_json=schema, guided_regex=None, max_tokens=9).json()["choices"][0]["text"] == '"Oslo"'
    )
    reply = server.post("/invocations", {"prompt": "Hi", "guided_regex": "[0-9]{3}"}, headers=KEY)
    assert re.fullmatch("[0-9]{3}", reply.json()["choices"][0]["text"])


def test_a_stream_gets_its_error_as_the_last_event(server):
    events = complete(server, vllm_xargs={"act": "raise"}, max_tokens=9, stream=True).text.split("\n\n")
    assert '"text"' in events[0] and "Scripted" in events[-3] and events[-2:] == ["data: [DONE]", ""]


def test_a_full_queue_gives_503(server):
    body = {"prompt": "a", "n": 128, "max_tokens": 500, "ignore_eos": True, "temperature": 1}
    with server.post("/v1/completions", body | {"stream": True}, headers=KEY, stream=True) as running:
        events = running.iter_lines()
        next(events)
        assert complete(server, **body).status_code == 503
    eventually(lambda: re.search(r"^vllm:num_requests_running\S* 0.0$", server.get("/metrics").text, re.MULTILINE))


def test_a_body_of_unstated_length_is_limited_too(server):
    reply = requests.post(f"{server.url}/v1/completions", (b" " * 2**16 for _ in range(65)), headers=KEY, timeout=60)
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
    server.post("/v1/messages", {"messages": "my-private-question"}, headers=KEY)
    log = server.log.read_text()
    assert "back end: eager" in log and log.count("VLLM_SPYRE_USE_CB") == 1
    assert "sesame" not in log and "my-private" not in log


def test_the_log_tells_each_phase_and_ends_start_up_with_a_summary(server):
    log = server.log.read_text()
    phases = re.findall(r"\] (Fetching the weights|Loading the weights|Warming up).* took [\d.]+ s", log)
    assert phases == ["Fetching the weights", "Loading the weights", "Warming up"]
    assert f"at {server.url}. Back end eager, on the CPU, in float32. Limits: up to 32 requests" in log
    assert not re.search("Enforce eager|KV cache size|Using max model len|custom scheduler", log)


def test_the_other_routes_work_or_say_why_not(server):
    assert server.get("/health_generate", headers=KEY).status_code == 200
    assert complete(server).json()["choices"][0]["text"] == " young"
    for path, status, cause in [("/v1/embeddings", 404, "an embedder"), ("/scale_elastic_ep", 400, "not supported")]:
        reply = server.post(path, {"new_data_parallel_size": 2}, headers=KEY)
        assert reply.status_code == status and cause in reply.json()["error"]["message"]


def test_the_metrics_count_steps(server):
    def read(name):
        return float(re.search(rf"^{re.escape(name)} (\S+)$", server.get("/metrics").text, re.MULTILINE)[1])

    names = ('spyre_step_seconds_count{kind="decode"}', 'spyre_slots_total{kind="prefill"}', "spyre_host_seconds_count")
    before = [read(name) for name in names]
    complete(server, prompt=[9] * 10, max_tokens=5, ignore_eos=True)
    assert [read(name) - start for name, start in zip(names, before)] == [4, 10, 4]
    assert 'spyre_build_info{backend="eager"' in server.get("/metrics").text


class Redirecting(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.send_response(302)
        self.send_header("Location", "/elsewhere.png")
        self.end_headers()


def test_images_are_limited_and_fetched_only_from_where_they_are_allowed(tiny, tmp_path):
    flags, env = ("--allowed-media-domains", "127.0.0.1"), environment(VLLM_API_KEY="open-sesame")
    with (
        HTTPServer(("127.0.0.1", 0), Redirecting) as host,
        serve(tiny("llava-next"), tmp_path / "log", *flags, env=env) as vision,
    ):

        def fetch(domain):
            url = f"http://{domain}:{host.server_port}/a.png"
            return chat(vision, [{"type": "image_url", "image_url": {"url": url}}])

        assert vision.get("/v1/models").status_code == 401
        host.paths = []
        threading.Thread(target=host.serve_forever, daemon=True).start()
        refused = fetch("localhost")
        assert refused.status_code == 400 and "allowed domains" in refused.text and not host.paths
        assert 400 <= fetch("127.0.0.1").status_code < 500 and host.paths == ["/a.png"]
        host.shutdown()

        for images, named in [
            ([image(5000, 4300)], "VLLM_MAX_IMAGE_PIXELS"),
            ([image(3000, 3000, seed) for seed in range(3)], "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES"),
            ([image(8, 8)] * 17, "16"),
        ]:
            reply = chat(vision, images)
            assert (reply.status_code, named in reply.text) == (400, True), reply.text
