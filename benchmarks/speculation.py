"""One client, on jobs where n-gram drafts hit and where they miss."""

import hashlib
import random
import time
from functools import partial

from . import Failed, Figures
from .client import GREEDY, Body, Server, load
from .cpu import warm_up
from .prose import manual, passage

TOKENS, REPLAYED = 128, 300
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


def card_figures(server: Server, since: float) -> Figures:
    steps = server.card_steps(since)
    decodes = sum(step["event"] == "decode" for step in steps)
    return {"card ms": round(sum(step["card_ms"] for step in steps)), "decode steps": decodes} if steps else {}


def measure(server: Server, name: str, seed: int, requests: int = 3) -> Figures:
    rng = random.Random(f"{name}{seed}")
    warm_up(server)
    start = time.time()
    texts, wall = load(1, partial(ask, server), [job(name, rng) for _ in range(requests)])
    figures = card_figures(server, start) or {"tokens/s": round(requests * TOKENS / wall, 1)}
    return figures | {"digest of the replies": hashlib.sha256(repr(texts).encode()).hexdigest()[:6]}


def replay(server: Server, name: str, seed: int) -> Figures:
    """The reply is dictated, since real weights on the simulated card would take hours over a long context."""
    rng = random.Random(f"{name}{seed}")
    kind, _, length = name.partition("-")
    context = int(length)
    if kind == "digits":
        tokens = rng.choices(range(1000, 1010), k=context + REPLAYED)
    else:
        tokens = server.post("/tokenize", {"prompt": manual(rng, context + REPLAYED)})["tokens"]
    first = rng.randrange(context - REPLAYED) if kind == "quote" else context
    reply = tokens[first : first + REPLAYED]
    body = {"prompt": tokens[:context], "max_tokens": REPLAYED, "vllm_xargs": {"reply": reply}, **GREEDY}
    start = time.time()
    if server.post("/v1/completions", body | {"return_token_ids": True})["choices"][0]["token_ids"] != reply:
        raise Failed("the reply is not the one that was dictated")
    return card_figures(server, start)
