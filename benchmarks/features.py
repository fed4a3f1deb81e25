"""Prompt logprobs and images on the simulated card, for one client: what the card does, and how long it waits."""

import base64
import io
import random
import time
from functools import partial

from PIL import Image

from . import Figures
from .client import GREEDY, Body, Server, load
from .prose import tokens

REQUESTS = 12


def photo(rng: random.Random) -> str:
    """Of 3 million pixels, and smooth enough to have a photo's size as a JPEG."""
    data = io.BytesIO()
    Image.frombytes("RGB", (200, 150), rng.randbytes(3 * 200 * 150)).resize((2000, 1500)).save(data, "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"


def request(name: str, rng: random.Random) -> Body:
    if name == "score":  # as an evaluation harness asks
        prompt = tokens(rng, rng.randint(100, 900))
        return {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1, **GREEDY}
    content = [{"type": "image_url", "image_url": {"url": photo(rng)}}, {"type": "text", "text": "What is this?"}]
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 2, "ignore_eos": True, **GREEDY}


def measure(server: Server, name: str, seed: int) -> Figures:
    rng = random.Random(f"{name}{seed}")
    ask = partial(server.post, "/v1/completions" if name == "score" else "/v1/chat/completions")
    first, *bodies = (request(name, rng) for _ in range(1 + REQUESTS))
    ask(first)  # not timed: it pays the first-request costs
    start = time.time()
    replies, _ = load(1, ask, bodies)
    steps = server.card_steps(start)
    return {
        "host ms for a request": round(sum(step["gap_ms"] for step in steps) / REQUESTS),
        "card ms for a request": round(sum(step["card_ms"] for step in steps) / REQUESTS),
        "tokens in a prompt": round(sum(reply["usage"]["prompt_tokens"] for reply in replies) / REQUESTS),
    }
