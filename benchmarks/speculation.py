"""One client, on jobs where n-gram drafts hit and where they miss."""

import hashlib
import random
import time
from functools import partial

from prometheus_client.parser import text_string_to_metric_families

from . import Failed, Figures
from .client import GREEDY, Body, Server, load
from .cpu import warm_up
from .prose import passage

REQUESTS, TOKENS = 3, 128
TOPICS = ("a lighthouse", "a night train", "a bakery", "a glacier", "a lost key", "an orchard", "a chess match")


def job(name: str, rng: random.Random) -> Body:
    if name == "copy":
        text = passage(rng, 160)
        opening = " ".join(text.split()[:5])
        return {"prompt": f"Document:\n{text}\n\nThe same document, word for word:\n{opening}", **GREEDY}
    # The others are sampled: a small model's greedy text loops, and then drafts hit.
    if name == "miss":  # free writing, where a phrase seldom goes on as it did before
        prompt = f"A short story about {rng.choice(TOPICS)}.\n\n"
    else:  # "digits", the worst case: nearly every step finds a draft, and it is nearly always wrong
        prompt = "Random digits: " + "".join(rng.choices("0123456789", k=400))
    return {"prompt": prompt, "temperature": 1, "seed": rng.randrange(2**31)}


def ask(server: Server, body: Body) -> str:
    reply = server.post("/v1/completions", {**body, "max_tokens": TOKENS, "ignore_eos": True})
    if reply["usage"]["completion_tokens"] != TOKENS:
        raise Failed("a reply ended early")
    return reply["choices"][0]["text"]


def decode_steps(server: Server) -> float:
    time.sleep(1)  # the engine's figures reach the front end after its replies do
    with server.open("/metrics") as reply:
        families = text_string_to_metric_families(reply.read().decode())
    counts = [
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == "spyre_step_seconds_count" and sample.labels.get("kind") == "decode"
    ]
    if not counts:
        raise Failed('the server exports no spyre_step_seconds_count{kind="decode"}')
    return sum(counts)


def measure(server: Server, name: str, seed: int) -> Figures:
    rng = random.Random(f"{name}{seed}")
    warm_up(server)
    before = decode_steps(server)
    texts, wall = load(1, partial(ask, server), [job(name, rng) for _ in range(REQUESTS)])
    return {
        "tokens/s": round(REQUESTS * TOKENS / wall, 1),
        "decode steps": decode_steps(server) - before,
        "digest of the replies": hashlib.sha256(repr(texts).encode()).hexdigest()[:6],
    }
