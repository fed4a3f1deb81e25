"""Through HTTP, a question is answered while another request's batch is far from done."""

import json
import re
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest

from tests.support.engines import tokens
from tests.support.servers import eventually, serve
from vllm_spyre.adapter.inputs.allowance import SHARE

ENDLESS = {"max_tokens": 8000, "ignore_eos": True}


@contextmanager
def pending(server, path, body):
    connection = HTTPConnection(server.url.removeprefix("http://"))
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    try:
        yield
    finally:
        connection.close()
    eventually(lambda: not metric(server, "num_requests_waiting") + metric(server, "num_requests_running"))


def metric(server, name):
    return sum(map(float, re.findall(rf"^vllm:{name}{{.*}} (.*)$", server.get("/metrics").text, re.MULTILINE)))


@pytest.fixture(scope="module")
def server(tiny, tmp_path_factory):
    flags = ["--max-num-seqs", "4", "--scheduling-policy", "priority", "--enable-logging-iteration-details"]
    with serve(tiny("llama"), tmp_path_factory.mktemp("fairness") / "log", *flags) as running:
        yield running


@pytest.mark.parametrize(
    ("batch", "question"),
    [
        ({"prompt": [tokens(9, seed) for seed in range(300)]}, {}),
        ({"prompt": "Once", "n": 100}, {"priority": -1}),
        ({"prompt": "Once", "n": 100, "vllm_xargs": {SHARE: 7}}, {"vllm_xargs": {SHARE: 7}}),
    ],
)
def test_a_question_gets_a_place_from_a_batch(server, batch, question):
    finished = metric(server, "request_success_total")
    with pending(server, "/v1/completions", batch | ENDLESS):
        eventually(lambda: metric(server, "num_requests_running") == 4 and metric(server, "num_requests_waiting") > 50)
        assert server.post("/v1/completions", {"prompt": "Why", "max_tokens": 2} | question).ok
        assert metric(server, "request_success_total") <= finished + 1


def test_an_input_to_an_embedder_goes_between_those_of_a_batch(tmp_path):
    with serve("sentence-transformers/all-MiniLM-L6-v2", tmp_path / "log") as server:
        batch = {"input": [tokens(250, seed) for seed in range(2000)]}
        with pending(server, "/v1/embeddings", batch):
            eventually(lambda: metric(server, "num_requests_waiting") > 1000)
            assert server.post("/v1/embeddings", {"input": "Why?"}).ok
            assert metric(server, "request_success_total") < 1000
