"""Embeddings and rerank, on documents of mixed lengths."""

import random
import time
from functools import partial

from . import Failed, Figures
from .client import Body, Server, load
from .prose import passage

CLIENTS, REQUESTS, DOCUMENTS = 4, 32, 16


def documents(rng: random.Random) -> list[str]:
    """From 5 to 150 words, most of them short, so that each fits 256 tokens."""
    return [passage(rng, round(5 * 30 ** rng.random())) for _ in range(DOCUMENTS)]


def ask(server: Server, body: Body) -> None:
    path, field = ("/v1/rerank", "results") if "query" in body else ("/v1/embeddings", "data")
    answered = len(server.post(path, body)[field])
    if answered != DOCUMENTS:
        raise Failed(f"sent {DOCUMENTS} documents, got {answered} results")


def measure(server: Server, name: str, seed: int) -> Figures:
    rng = random.Random(f"{name}{seed}")
    first, *bodies = (
        {"query": passage(rng, 8), "documents": documents(rng)} if name == "rerank" else {"input": documents(rng)}
        for _ in range(1 + REQUESTS)
    )
    ask(server, first)  # not timed: it pays the first-request costs
    start = time.time()
    _, wall = load(CLIENTS, partial(ask, server), bodies)
    figures: Figures = {"documents/s": round(REQUESTS * DOCUMENTS / wall, 1)}
    if steps := server.card_steps(start):  # an encoder has no modelled time, but a card's would follow this
        slots = sum(step["rows"] * step["width"] for step in steps)
        figures["slots for a document"] = round(slots / REQUESTS / DOCUMENTS)
    return figures
