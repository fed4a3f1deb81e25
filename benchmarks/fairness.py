"""What one client's request costs another."""

import http.client
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

from . import Figures
from .client import GREEDY, Server
from .prose import tokens

SHORT_STREAMS, WINDOW_S = 20, 12
BATCH, QUESTIONS = 1500, 5


def beside(server: Server, rng: random.Random, length: int) -> Figures:
    """The rates of one long stream and twenty short ones, once all of them decode."""
    counts, over = [0] * (1 + SHORT_STREAMS), threading.Event()

    def follow(index: int, prompt: list[int]) -> None:
        for event in server.stream({"prompt": prompt, "max_tokens": 2000, "return_token_ids": True, **GREEDY}):
            counts[index] += len(event["choices"][0]["token_ids"])
            if over.is_set():
                break

    with ThreadPoolExecutor(len(counts)) as pool:
        streams = []
        for group in ([length], [200] * SHORT_STREAMS):
            for size in group:
                streams.append(pool.submit(follow, len(streams), tokens(rng, size)))
            while not all(count or stream.done() for count, stream in zip(counts, streams)):
                time.sleep(0.05)
        before = list(counts)
        time.sleep(WINDOW_S)
        long, *short = ((now - then) / WINDOW_S for now, then in zip(counts, before))
        over.set()
    for stream in streams:
        stream.result()
    return {
        "long over short": round(long / median(short), 2),
        "long, tokens/s": round(long, 1),
        "short, tokens/s": round(median(short), 1),
    }


def behind(server: Server, rng: random.Random, pooling: bool) -> Figures:
    """The waits of a few questions, from just after another client's batch arrives until it has every place."""
    path, field = ("/v1/embeddings", "input") if pooling else ("/v1/completions", "prompt")
    batch = {field: [tokens(rng, 250 if pooling else 30) for _ in range(BATCH)]}
    lengths = ({}, {}) if pooling else ({"max_tokens": 500, "ignore_eos": True}, {"max_tokens": 1})
    waits = []
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as other:
        other.request("POST", path, json.dumps(batch | lengths[0]), {"Content-Type": "application/json"})
        for number in range(QUESTIONS):
            time.sleep(0.2 + number)
            start = time.perf_counter()
            server.post(path, {field: tokens(rng, 30)} | lengths[1])
            waits.append(time.perf_counter() - start)
    return {"longest wait, s": round(max(waits), 2), "median wait, s": round(median(waits), 2)}


def measure(server: Server, name: str, seed: int) -> Figures:
    rng = random.Random(f"{name}{seed}")
    kind, _, what = name.partition("-")
    return beside(server, rng, int(what)) if kind == "beside" else behind(server, rng, pooling=what == "inputs")
