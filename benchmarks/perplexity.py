"""What quantizing costs, on the chapter of Python's help about compound statements."""

import math
from pydoc_data.topics import topics

from . import Figures
from .client import GREEDY, Server

WINDOWS, WINDOW = 4, 512


def measure(server: Server, _name: str, _seed: int) -> Figures:
    tokens = server.post("/tokenize", {"prompt": " ".join(topics["compound"].split())})["tokens"]
    windows = [tokens[number * WINDOW : (number + 1) * WINDOW] for number in range(WINDOWS)]
    reply = server.post("/v1/completions", {"prompt": windows, "echo": True, "logprobs": 0, "max_tokens": 0, **GREEDY})
    logprobs = [value for choice in reply["choices"] for value in choice["logprobs"]["token_logprobs"][1:]]
    return {"perplexity": round(math.exp(-sum(logprobs) / len(logprobs)), 3), "tokens": len(logprobs)}
