"""The six workloads of the simulated card. A run fails on a card fault or a greedy reply unlike the oracle's."""

import math
import random
import time
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from tests.card.torch_sendnn import memory, rules

from . import Failed, Figures
from .client import GREEDY, NUCLEUS, Body, Server, load
from .prose import tokens

MAX_NUM_SEQS, CHUNK = 32, 512


@dataclass(frozen=True)
class Workload:
    clients: int
    bodies: list[Body]
    shared: int = 0  # tokens that all prompts begin with


@dataclass(frozen=True)
class Reply:
    prompt: int
    made: int
    first_s: float
    whole_s: float
    pause_s: float


def workload(name: str, seed: int) -> Workload:
    rng = random.Random(f"{name}{seed}")

    def text(low: int, high: int) -> list[int]:
        return tokens(rng, rng.randint(low, high))

    def short(sampling: Body) -> Body:
        return {"prompt": text(100, 900), "max_tokens": rng.randint(64, 256), **sampling}

    if name == "tuned":
        extras = {**NUCLEUS, "repetition_penalty": 1.1, "frequency_penalty": 0.2, "logprobs": 3}
        return Workload(MAX_NUM_SEQS, [short({**extras, "seed": i}) for i in range(64)])
    if name == "mixed":  # a few long documents among short questions
        bodies = [short(GREEDY) for _ in range(72)]
        for place in (4, 24, 44):
            bodies[place] = {"prompt": text(16000, 28000), "max_tokens": 200, **GREEDY}
        return Workload(24, bodies)
    if name == "open":  # one system prompt, and no real bound on the reply: a stop token ends it
        system, bodies = text(2048, 2048), []
        for _ in range(64):
            prompt = system + text(30, 300)
            stop = memory.greedy(prompt, rng.randint(64, 256))[-1]
            bodies.append({"prompt": prompt, "max_tokens": 30000, "stop_token_ids": [stop], **GREEDY})
        return Workload(MAX_NUM_SEQS, bodies, len(system))
    if name == "spread":  # chat in which every eighth request brings a few pages
        bodies = [short(GREEDY) for _ in range(160)]
        for place in range(3, 96, 8):
            bodies[place] = {"prompt": text(2000, 6000), "max_tokens": rng.randint(64, 256), **GREEDY}
        return Workload(MAX_NUM_SEQS, bodies)
    return Workload(MAX_NUM_SEQS, [short({"chat": NUCLEUS, "greedy": GREEDY}[name]) for _ in range(96)])


def ask(server: Server, body: Body) -> Reply:
    start, arrivals, made = time.perf_counter(), [], []
    for event in server.stream({**body, "return_token_ids": True}):
        made += event["choices"][0]["token_ids"]
        arrivals.append(time.perf_counter())
    if not made or (len(made) != body["max_tokens"] and made[-1] not in body.get("stop_token_ids", [])):
        raise Failed("a reply ended early")
    if not body["temperature"] and made != memory.greedy(body["prompt"], len(made)):
        raise Failed("a greedy reply differs from the oracle's")
    pause = max(np.diff(arrivals), default=0)
    return Reply(len(body["prompt"]), len(made), arrivals[0] - start, arrivals[-1] - start, pause)


def floor_s(replies: list[Reply], shared: int, costs: rules.Costs) -> float:
    """Card time that no scheduler can avoid: full batches, no decode padding, no host time."""
    ms = 0.0
    for i, reply in enumerate(replies):
        for chunk in range(shared // CHUNK if i else 0, math.ceil(reply.prompt / CHUNK)):
            ms += rules.cost_ms(1, CHUNK, (chunk + 1) * CHUNK, costs)
        full_step = rules.cost_ms(MAX_NUM_SEQS, 1, reply.prompt + reply.made / 2, costs)
        ms += (reply.made - 1) * full_step / MAX_NUM_SEQS
    return ms / 1e3


def measure(server: Server, name: str, seed: int, variables: dict[str, str]) -> Figures:
    work = workload(name, seed)
    start = time.time()
    replies, wall = load(work.clients, partial(ask, server), work.bodies)
    steps = server.card_steps(start)[1:]
    per_token = [(reply.whole_s - reply.first_s) / (reply.made - 1) for reply in replies if reply.made > 1]
    full = [b["gap_ms"] for a, b in pairwise(steps) if a["event"] == "decode" and a["rows"] >= MAX_NUM_SEQS * 3 // 4]
    made = sum(reply.made for reply in replies)
    first = np.percentile([reply.first_s for reply in replies], [50, 90]).round(2).tolist()
    whole = np.percentile([reply.whole_s for reply in replies], [50, 90]).round(1).tolist()
    return {
        "tokens/s": round(made / wall, 1),
        "limit, tokens/s": round(made / floor_s(replies, work.shared, rules.Costs.from_env(variables)), 1),
        "card busy": round(sum(step["card_ms"] for step in steps) / 1e3 / wall, 2),
        "host ms per full step": round(float(np.median(full)), 1) if full else None,
        "first token p50, s": first[0],
        "first token p90, s": first[1],
        "reply p50, s": whole[0],
        "reply p90, s": whole[1],
        "per token, slowest over median": round(float(max(per_token) / np.median(per_token)), 2),
        "longest pause, s": round(float(max(reply.pause_s for reply in replies)), 2),
    }
