"""Embeddings and rerank: documents of mixed lengths, one short query at a time, and documents of 512 tokens."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain

from . import Failed, Figures
from .client import Body, Server, load
from .prose import passage


@dataclass(frozen=True)
class Workload:
    clients: int
    requests: int
    documents: int  # in a request
    words: Callable[[random.Random], int]


WORKLOADS = {  # by what follows the task in a workload's name
    "": Workload(4, 32, 16, lambda rng: round(5 * 30 ** rng.random())),  # 5 to 150 words, most of them short
    "query": Workload(1, 200, 1, lambda _: 8),
    "512": Workload(4, 16, 4, lambda _: 480),  # each is truncated
}


def ask(server: Server, body: Body) -> list[float]:
    """Each document's score, or the first value of its vector or classes."""
    if "query" in body:
        results = sorted(server.post("/v1/rerank", body)["results"], key=lambda result: result["index"])
        return [result["relevance_score"] for result in results]
    if "task" in body:
        rows = [result["data"] for result in server.post("/pooling", body)["data"]]
        return [row[0][0] if body["task"] == "token_classify" else row[0] for row in rows]
    return [result["embedding"][0] for result in server.post("/v1/embeddings", body)["data"]]


def send(server: Server, clients: int, bodies: list[Body]) -> tuple[list[float], float]:
    if server.is_library:
        return server.call_library(clients, bodies)
    replies, wall = load(clients, partial(ask, server), bodies)
    return list(chain.from_iterable(replies)), wall


def measure(server: Server, name: str, seed: int, fraction: float = 1) -> Figures:
    """A larger model gets a `fraction` of the requests."""
    task, _, kind = name.partition("-")
    work, rng = WORKLOADS[kind], random.Random(f"{name}{seed}")

    def body() -> Body:
        fields = {"query": passage(rng, 8)} if task == "rerank" else {}
        fields |= {"task": task} if task.endswith("classify") else {}
        documents = [passage(rng, work.words(rng)) for _ in range(work.documents)]
        fields |= {"documents" if task == "rerank" else "input": documents}
        return fields | ({"truncate_prompt_tokens": 512} if kind == "512" else {})

    first, *bodies = (body() for _ in range(1 + round(work.requests * fraction)))
    send(server, 1, [first])  # not timed: it pays the first-request costs
    start = time.time()
    results, wall = send(server, work.clients, bodies)
    if len(results) != len(bodies) * work.documents:
        raise Failed(f"sent {len(bodies) * work.documents} documents, got {len(results)} results")
    figures: Figures = {"documents/s": round(len(results) / wall, 2)}
    if steps := server.card_steps(start):  # an encoder has no modelled time, but a card's would follow this
        figures["slots for a document"] = round(sum(step["rows"] * step["width"] for step in steps) / len(results))
    return figures | {"sum of the results": f"{sum(results):.2f}"}  # shows that the peers compute the same
