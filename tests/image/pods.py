"""Containers that run another's command unchanged, on its own port, and what each of them must answer."""

import contextlib
import ctypes
import json
import subprocess
from dataclasses import dataclass

import pytest
import requests
import torch
import transformers as hf

from tests.image.support import ONE_THREAD, healthy, output, run, unique_name
from tests.support import checkpoints
from tests.support.engines import reference_model
from tests.support.servers import eventually

CLONE_NEWNET = 0x40000000
TOLERANCE = 0.05  # of fp16 on the simulated card, against transformers in fp32
KEY = "sesame"


@contextlib.contextmanager
def own_network():
    """Move this thread, and what it starts, to a network that has only loopback."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outer:
        assert libc.unshare(CLONE_NEWNET) == 0, "a network namespace needs root"
        try:
            run("ip", "link", "set", "lo", "up")
            yield
        finally:
            assert libc.setns(outer.fileno(), CLONE_NEWNET) == 0


def tiny_model(family, folder, config=None):
    checkpoints.build(family, folder, small=True, config=config)
    run("chmod", "-R", "a+rX", folder)
    return folder


def tiny_granite(folder):
    config = checkpoints.text("Granite", max_position_embeddings=32768, tie_word_embeddings=True, **checkpoints.GRANITE)
    return tiny_model("granite", folder, config)


def words(count):
    return " ".join(f"w{3 + index * 37 % 400}" for index in range(count))


@dataclass
class Pod:
    name: str
    url: str
    model: str  # the name that it serves
    key: str | None = None

    def post(self, path, stream=False, **body):
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        body = {"model": self.model} | body | ({"stream": True} if stream else {})
        return requests.post(self.url + path, json=body, headers=headers, stream=stream, timeout=120)

    def get(self, path):
        return requests.get(self.url + path, timeout=120)

    def log(self):
        return run("podman", "logs", self.name).stdout

    def card_events(self):
        """Only IBM's set-up script names this file."""
        return list(map(json.loads, output("podman", "exec", self.name, "cat", "/tmp/etc/card.log").splitlines()))


@contextlib.contextmanager
def pod(options, port, model, key=None):
    """`podman run` with these options. The server must exit with 0 on SIGTERM."""
    found = Pod(unique_name(), f"http://127.0.0.1:{port}", model, key)
    with own_network():
        command = ["podman", "run", f"--name={found.name}", "--network=host", ONE_THREAD, *options]
        process = subprocess.Popen(list(map(str, command)))
        try:
            eventually(lambda: healthy(found.url) or process.poll() is not None, 600)
            assert process.poll() is None, found.log()[-4000:]
            yield found
            assert not [event for event in found.card_events() if event["event"] == "fault"]
            process.terminate()
            assert process.wait(180) == 0
        finally:
            run("podman", "rm", "--force", "--time=0", found.name, check=False)
            process.wait()


def check_guard(pod):
    """Stock vLLM has no /ready, no bound on a body, and asks for no key outside /v1."""
    assert 'backend="sendnn"' in pod.get("/metrics").text
    assert pod.get("/ready").status_code == 200
    assert pod.post("/tokenize", prompt="w3 " * (11 << 20)).status_code == 413
    assert requests.post(f"{pod.url}/tokenize", json={"prompt": "w3"}).status_code == (401 if pod.key else 200)


def check_decoder(pod, folder):
    check_guard(pod)
    # One of our defaults for a variable, and one for a flag.
    assert "128" in pod.post("/v1/completions", prompt="w3", n=129).json()["error"]["message"]
    assert "--max-num-queued-reqs" in pod.post("/v1/completions", prompt=["w3"] * 33, n=128).json()["error"]["message"]

    options = {"max_tokens": 4, "temperature": 0, "ignore_eos": True, "logprobs": 1, "return_token_ids": True}
    [choice] = pod.post("/v1/completions", prompt=words(70), **options).json()["choices"]
    made = choice["token_ids"]
    logits = reference_model(folder)(torch.tensor([choice["prompt_token_ids"] + made])).logits
    expected = logits[0, -5:-1].log_softmax(-1)
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected[range(4), made].tolist(), abs=TOLERANCE)
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected.amax(-1).tolist(), abs=TOLERANCE)


def check_embedder(pod, folder, longest):
    """For a model that takes its first token's state."""
    check_guard(pod)
    inputs = hf.AutoTokenizer.from_pretrained(folder)(words(longest), return_tensors="pt")
    state = reference_model(folder, hf.AutoModel)(**inputs).last_hidden_state[0, 0]
    [found] = pod.post("/v1/embeddings", input=words(longest)).json()["data"]
    assert found["embedding"] == pytest.approx((state / state.norm()).tolist(), abs=0.01)
    assert str(longest) in pod.post("/v1/embeddings", input=words(longest + 1)).json()["error"]["message"]


def check_reranker(pod, folder):
    check_guard(pod)
    query, documents = words(5), [words(20), words(900)]
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    reference = reference_model(folder, hf.AutoModelForSequenceClassification)
    logits = torch.cat([reference(**tokenizer(query, text, return_tensors="pt")).logits[0] for text in documents])
    results = pod.post("/v1/rerank", query=query, documents=documents).json()["results"]
    scores = {result["index"]: result["relevance_score"] for result in results}
    assert scores == pytest.approx(dict(enumerate(logits.sigmoid().tolist())), abs=0.01)
