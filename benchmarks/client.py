"""A closed-loop HTTP client, light enough to share the server's cores."""

import json
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path
from typing import Any, TypeVar

from . import Failed

Body = dict[str, Any]
Row = TypeVar("Row")

GREEDY: Body = {"temperature": 0}
NUCLEUS: Body = {"temperature": 0.7, "top_p": 0.9}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # loopback never goes through a proxy


@dataclass(frozen=True)
class Server:
    port: int
    card_log: Path
    model: str = ""  # its folder
    is_library: bool = False  # see library.py
    ready_s: float = 0.0

    def open(self, path: str, body: Body | None = None) -> HTTPResponse:
        data = None if body is None else json.dumps(body).encode()
        url = f"http://127.0.0.1:{self.port}{path}"
        return DIRECT.open(urllib.request.Request(url, data, {"Content-Type": "application/json"}), timeout=900)

    def post(self, path: str, body: Body) -> Body:
        with self.open(path, body) as reply:
            return json.load(reply)

    def call_library(self, clients: int, bodies: list[Body]) -> tuple[list[float], float]:
        """One call for each body, or with several clients, one call for all. Return the results and the seconds."""
        reply = self.post("/", {"calls": [[body] for body in bodies] if clients == 1 else [bodies]})
        return reply["results"], reply["seconds"]

    def card_steps(self, since: float) -> list[Body]:
        """What the simulated card has run since that time. With several ranks, the first one's steps."""
        events = [json.loads(line) for line in self.card_log.read_text().splitlines()]
        if faults := [event["message"] for event in events if event["event"] == "fault"]:
            raise Failed(f"the card logged a fault: {faults[0]}")
        steps = [event for event in events if event["at"] >= since and "rows" in event]
        return [step for step in steps if step["pid"] == steps[0]["pid"]]

    def stream(self, body: Body) -> Iterator[Body]:
        """Yield the events of a completion, which by default ignores the end-of-text token."""
        with self.open("/v1/completions", {"stream": True, "ignore_eos": True, **body}) as reply:
            for line in reply:
                if line.startswith(b"data: {"):
                    event = json.loads(line[6:])
                    if "choices" not in event:
                        raise Failed(f"the stream broke: {event}")
                    yield event


def load(clients: int, ask: Callable[[Body], Row], bodies: Sequence[Body]) -> tuple[list[Row], float]:
    """Send each body once, `clients` at a time. Return the replies and the seconds taken."""
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        rows = list(pool.map(ask, bodies))
    return rows, time.perf_counter() - start
