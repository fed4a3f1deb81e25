"""The server under test, as the SMOKE_* settings describe it."""

import json
import os
import re
import time

import requests

# The smallest request that each kind of model answers. An embedder can score too, so the order matters.
PROBES = {
    "generate": ("/v1/completions", {"prompt": "Hello", "max_tokens": 1}),
    "embed": ("/v1/embeddings", {"input": "Hello"}),
    "score": ("/rerank", {"query": "Hello", "documents": ["Hello"]}),
    "classes": ("/pooling", {"input": "Hello"}),
}
# These only end the wait for a server that is broken, so they are far above what a busy one needs.
REPLY_SECONDS = 600
COUNTER_SECONDS = 120


class Unusable(Exception):
    """No test can run against this server."""


def setting(name, default="", pattern=r".+", wanted="one line"):
    value = os.environ.get(f"SMOKE_{name}", "").strip() or default
    if value and not re.fullmatch(pattern, value, re.IGNORECASE):
        raise Unusable(f"SMOKE_{name} must be {wanted}")
    return value


class Endpoint:
    def __init__(self):
        url = setting("URL", "http://127.0.0.1:8000", r"https?://[^\s@?#]+", "an http(s):// address with no login")
        self.url = url.rstrip("/").removesuffix("/v1")
        token = setting("TOKEN", "", r"[ -~]+", "one line of ASCII")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._verify = setting("CA") or True
        if self._verify is not True and not os.path.exists(self._verify):
            raise Unusable(f"SMOKE_CA names no file: {self._verify}")
        self.backend = setting("BACKEND", "", "sendnn|eager", "sendnn or eager").lower()
        self.switching = setting("PREFILL_SWITCHING", "1", "[01]", "0 or 1") == "1"
        self.chunk = int(setting("CHUNK", "512", r"[1-9]\d*", "a number of tokens"))
        self._wait(int(setting("WAIT", "600", r"\d+", "a number of seconds")))
        model = self._find_model(setting("MODEL"))
        self.model, self.context = model["id"], model["max_model_len"]
        self.kind = self._find_kind()

    def send(self, path, body=None, *, stream=False, token=True, timeout=REPLY_SECONDS):
        return requests.request(
            "GET" if body is None else "POST",
            self.url + path,
            json=None if body is None else {"model": self.model, **body},
            headers=self._headers if token else {},
            verify=self._verify,
            stream=stream,
            timeout=timeout,
        )

    def post(self, path, **body):
        reply = self.send(path, body)
        assert reply.status_code == 200, f"{path} answered {reply.status_code}: {reply.text[:500]}"
        return reply.json()

    def stream(self, path, **body):
        """Return the events of a streamed reply, which must end properly."""
        with self.send(path, {**body, "stream": True}, stream=True) as reply:
            assert reply.status_code == 200, f"{path} answered {reply.status_code}: {reply.text[:500]}"
            *events, last = [line[6:] for line in reply.iter_lines() if line.startswith(b"data: ")]
        assert last == b"[DONE]"
        return [json.loads(event) for event in events]

    def samples(self, name):
        """Return (labels, value) for each series of a metric."""
        reply = self.send("/metrics")
        assert reply.status_code == 200, f"/metrics answered {reply.status_code}"
        found = re.findall(rf"^{re.escape(name)}(?:{{(.*)}})? (\S+)$", reply.text, re.MULTILINE)
        assert found, f"/metrics has no {name}"
        return [(dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value)) for labels, value in found]

    def total(self, name):
        return sum(value for _, value in self.samples(name))

    def features(self):
        """The state of each: on, off_by_setting or off_by_self_test."""
        return {labels["feature"]: labels["state"] for labels, value in self.samples("spyre_feature") if value}

    def grows(self, name, before):
        """Whether a counter passes `before`. The server counts a step a moment after it has replied."""
        deadline = time.monotonic() + COUNTER_SECONDS
        while self.total(name) <= before:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.25)
        return True

    @property
    def has_token(self):
        return bool(self._headers)

    def _wait(self, seconds):
        deadline = time.monotonic() + seconds
        while True:
            try:
                state = self.send("/health", timeout=60).status_code
            except requests.exceptions.SSLError as error:
                raise Unusable(f"TLS to {self.url} failed. For a private CA, set SMOKE_CA. {error}") from None
            except requests.RequestException as error:
                state = type(error).__name__
            # A proxy that wants a token will not change its mind; the next request reports it.
            if state in (200, 401, 403):
                return
            if time.monotonic() > deadline:
                raise Unusable(f"{self.url} was not ready within {seconds} s (SMOKE_WAIT); /health gave {state}")
            time.sleep(1)

    def _find_model(self, name):
        reply = self.send("/v1/models")
        if reply.status_code != 200:
            fix = "Check SMOKE_TOKEN" if reply.status_code in (401, 403) else "Check SMOKE_URL"
            raise Unusable(f"{self.url}/v1/models answered {reply.status_code}. {fix}")
        models = reply.json()["data"]
        for model in models:
            if name in ("", model["id"]):
                return model
        raise Unusable(f"SMOKE_MODEL is {name}, but the server has {[model['id'] for model in models]}")

    def _find_kind(self):
        answers = {}
        for kind, (path, body) in PROBES.items():
            answers[path] = self.send(path, body).status_code
            if answers[path] == 200:
                return kind
        raise Unusable(f"{self.model} answers on no endpoint: {answers}")
