"""Generation on the CPU, with prompts of random tokens and replies of a fixed length."""

import random
import time
from dataclasses import dataclass
from functools import partial
from statistics import median

from . import Failed, Figures
from .client import GREEDY, NUCLEUS, Body, Server, load
from .prose import tokens


@dataclass(frozen=True)
class Workload:
    clients: int
    requests: int
    prompt: tuple[int, int]
    reply: tuple[int, int]
    shared: int  # tokens that all prompts begin with
    sampling: Body


@dataclass(frozen=True)
class Reply:
    made: int
    first_s: float
    per_token_s: float


PERSON = {"name": {"type": "string", "maxLength": 30}, "age": {"type": "integer"}, "member": {"type": "boolean"}}
PEOPLE = {  # no reply is long enough to complete it
    "type": "array",
    "minItems": 20,
    "items": {"type": "object", "properties": PERSON, "required": list(PERSON), "additionalProperties": False},
}
STRUCTURED = {"structured_outputs": {"json": PEOPLE}, "json_schema": PEOPLE}  # vLLM's name, and llama.cpp's
STRUCTURED |= {"ignore_eos": False}  # llama.cpp refuses it beside a grammar

WORKLOADS = {
    "single": Workload(1, 2, (100, 140), (48, 48), 0, GREEDY),
    "chat": Workload(8, 16, (40, 400), (24, 72), 0, NUCLEUS),
    "rag": Workload(4, 8, (30, 200), (24, 40), 1000, GREEDY),
    "long": Workload(1, 1, (8000, 8000), (48, 48), 0, GREEDY),
    "json": Workload(8, 16, (40, 400), (24, 72), 0, NUCLEUS | STRUCTURED),
    "crowd": Workload(32, 64, (40, 400), (24, 72), 0, NUCLEUS),
}


def bodies(name: str, seed: int) -> list[Body]:
    work, rng = WORKLOADS[name], random.Random(f"{name}{seed}")
    prefix, found = tokens(rng, work.shared), []
    for _ in range(work.requests):
        prompt = prefix + tokens(rng, rng.randint(*work.prompt))
        found.append({"prompt": prompt, "max_tokens": rng.randint(*work.reply), **work.sampling})
    return found


def ask(server: Server, body: Body) -> Reply:
    start, first, made, text = time.perf_counter(), 0.0, 0, ""
    for event in server.stream({**body, "stream_options": {"include_usage": True}}):
        first = first or time.perf_counter()
        made = (event.get("usage") or {}).get("completion_tokens", made)
        text += "".join(choice["text"] for choice in event["choices"])
    if "json_schema" in body and not text.lstrip().startswith("["):
        raise Failed(f"the schema was not followed: {text!r}")
    if made != body["max_tokens"]:
        raise Failed(f"asked for {body['max_tokens']} tokens, got {made}")
    return Reply(made, first - start, (time.perf_counter() - first) / max(made - 1, 1))


def warm_up(server: Server) -> None:
    """Pay a server's first-request costs. No workload uses these tokens, so nothing useful is cached."""
    body = {"prompt": list(range(500, 532)), "max_tokens": 4, **NUCLEUS}
    if server.is_library:
        server.call_library(1, [body])
    else:
        ask(server, body)


def measure(server: Server, name: str, seed: int) -> Figures:
    warm_up(server)
    work = WORKLOADS[name]
    if server.is_library:
        made, wall = server.call_library(work.clients, bodies(name, seed))
        return {"tokens/s": round(sum(made) / wall, 2)}
    replies, wall = load(work.clients, partial(ask, server), bodies(name, seed))
    return {
        "tokens/s": round(sum(reply.made for reply in replies) / wall, 2),
        "first token p50, ms": round(1e3 * median(reply.first_s for reply in replies)),
        "per token p50, ms": round(1e3 * median(reply.per_token_s for reply in replies), 1),
    }
