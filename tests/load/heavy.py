"""The heaviest requests of each kind, some just within a limit and some past it. `limits` sends them."""

import base64
import io
import random
import string
from typing import NamedTuple

from PIL import Image

from tests.support.checkpoints import STORY

MIB = 2**20
MODEL = "served"
COMPLETE, CHAT = "/v1/completions", "/v1/chat/completions"
CUT = {"truncate_prompt_tokens": 50}
BRIEF = {"max_tokens": 2}


class Case(NamedTuple):
    name: str
    status: int
    path: str
    body: dict


def prose(size):
    return STORY * (size // len(STORY))


def words(count, length=10):
    rng = random.Random(count)
    return ["".join(rng.choices(string.ascii_lowercase, k=length)) for _ in range(count)]


def chat(content, **options):
    return {"messages": [{"role": "user", "content": content}]} | BRIEF | options


def prompt(text="Hello", **options):
    return {"prompt": text} | BRIEF | options


def texts():
    yield Case("12 MiB, truncated", 200, COMPLETE, prompt(prose(12 * MIB), **CUT))
    yield Case("30 MiB, truncated", 200, COMPLETE, prompt(prose(30 * MIB), **CUT))
    yield Case("30 MiB, truncated on the right", 200, COMPLETE, prompt(prose(30 * MIB), truncation_side="right", **CUT))
    yield Case("30 MiB of digits, on the left", 200, COMPLETE, prompt("7" * 30 * MIB, truncation_side="left", **CUT))
    yield Case("30 MiB of chat, truncated", 200, CHAT, chat(prose(30 * MIB), **CUT))
    yield Case("15 MiB of chat with an emoji", 200, CHAT, chat(prose(15 * MIB) + "🙂", **CUT))
    yield Case("30 MiB with an emoji", 413, CHAT, chat(prose(30 * MIB) + "🙂", **CUT))
    yield Case("4 million characters, not truncated", 400, COMPLETE, prompt("a1" * 2_000_000))
    yield Case("4 million spaces", 400, COMPLETE, prompt(" " * 4_000_000))
    yield Case("2,048 prompts of 15 kB", 400, COMPLETE, prompt(["a1" * 3500 + " " * 8000] * 2048))
    yield Case("30 MiB to /invocations", 200, "/invocations", prompt(prose(30 * MIB), **CUT))
    yield Case("4 MiB to /v1/responses", 400, "/v1/responses", {"input": prose(4 * MIB)})
    yield Case("4 MiB to /v1/messages", 400, "/v1/messages", chat(prose(4 * MIB), model=MODEL))
    yield Case("4 MiB to count_tokens", 400, "/v1/messages/count_tokens", chat(prose(4 * MIB), model=MODEL))
    yield Case("130,000 tokens to /tokenize", 200, "/tokenize", {"prompt": "a1" * 65_000, "return_token_strs": True})
    yield Case("4 MiB to /tokenize", 400, "/tokenize", {"prompt": prose(4 * MIB)})
    scoring = {"query": "Is it?", "label_token_ids": [5]}
    yield Case("4 MiB to /generative_scoring", 400, "/generative_scoring", scoring | {"items": [prose(4 * MIB)]})


def values():
    yield Case("15 million ids", 400, COMPLETE, prompt([5] * 15_000_000))
    yield Case("a million ids, truncated", 200, COMPLETE, prompt([1000] * 1_100_000, **CUT))
    yield Case("a million ids to /detokenize", 400, "/detokenize", {"tokens": [1000] * 1_100_000})
    yield Case("a million nulls", 400, COMPLETE, prompt([None] * 1_100_000))
    yield Case("a million numbers as messages", 400, "/invocations", {"messages": [5] * 1_100_000})
    yield Case("a million numbers as input items", 400, "/v1/responses", {"input": [5] * 1_100_000})
    yield Case("2,048 bad input items", 400, "/v1/responses", {"input": [{"type": "x"}] * 2048})
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}] * 8000
    yield Case("16,000 messages, truncated", 200, CHAT, {"messages": turns} | BRIEF | CUT)
    items = [turn | {"content": STORY} for turn in turns[:2048]]  # past any context, so that none is prefilled
    yield Case("2,048 input items", 400, "/v1/responses", {"input": items})
    yield Case("16,000 messages to /v1/messages", 400, "/v1/messages", {"messages": turns, "model": MODEL} | BRIEF)
    yield Case("long integers", 400, COMPLETE, prompt([10**4000] * 1900))


def options():
    yield Case("128 bad_words of 200 kB", 400, COMPLETE, prompt(bad_words=[word * 20_000 for word in words(128)]))
    yield Case("4 stop strings of 1 MB", 400, COMPLETE, prompt(stop=[word * 100_000 for word in words(4)]))
    yield Case("a bias on 49,000 tokens", 200, COMPLETE, prompt(logit_bias=dict.fromkeys(map(str, range(49_000)), 1)))
    yield Case("a million allowed ids", 200, COMPLETE, prompt(allowed_token_ids=[1000] * 1_100_000))
    yield Case("a million allowed ids x 128", 400, COMPLETE, prompt(allowed_token_ids=[1000] * 1_100_000, n=128))
    yield Case("n as a string", 400, COMPLETE, prompt(n="90000"))
    yield Case("100 prompts x 100", 400, COMPLETE, prompt(["a"] * 100, n=100))
    banning = {"bad_words": words(60, 6), "stream": True}
    yield Case("2,048 prompts with bad_words, dropped", 200, COMPLETE, prompt(["a"] * 2048, **banning))
    yield Case("44,000 echoed logprobs", 200, COMPLETE, prompt([1000] * 66, n=32, echo=True, logprobs=20))
    yield Case("5 million echoed logprobs", 400, COMPLETE, prompt([1000] * 2000, n=128, echo=True, logprobs=20))
    yield Case("30 MiB of template arguments", 400, CHAT, chat("Hi", chat_template_kwargs={"a": prose(30 * MIB)}))
    tools = [{"type": "function", "function": {"name": name, "description": STORY}} for name in words(5000)]
    yield Case("5,000 tools", 200, CHAT, chat("Hi", tools=tools, tool_choice="none", **CUT))


def grammars():
    def constrained(**structured):
        return prompt(structured_outputs=structured)

    def fields(count):
        return {"type": "object", "properties": {name: {"type": "string"} for name in words(count)}}

    yield Case("a schema of 256 fields", 200, COMPLETE, constrained(json=fields(256)))
    yield Case("a schema of 1,500 fields", 200, COMPLETE, constrained(json=fields(1500) | {"required": words(1500)}))
    yield Case("250 of 500 fields", 400, COMPLETE, constrained(json=fields(500) | {"minProperties": 250}))
    yield Case("9,000 choices", 200, COMPLETE, constrained(choice=words(9000)))
    yield Case("100,000 choices", 400, COMPLETE, constrained(choice=words(100_000)))
    yield Case("the regex (.?){16}", 200, COMPLETE, constrained(regex="(.?){16}"))
    yield Case("the regex (.?){1000}", 200, COMPLETE, constrained(regex="(.?){1000}"))
    yield Case("that regex in a schema", 200, COMPLETE, constrained(json={"type": "string", "pattern": "(.?){1000}"}))
    yield Case("a regex of 11,000 words", 200, COMPLETE, constrained(regex="|".join(words(11_000))))
    yield Case("a grammar of 3 MB", 400, COMPLETE, constrained(grammar='root ::= "a"' + ' | "b"' * 500_000))


def generation():
    for group in (texts, values, options, grammars):
        yield from group()


def embedding():
    path = "/v1/embeddings"
    yield Case("30 MiB, truncated", 200, path, {"input": prose(30 * MIB)} | CUT)
    yield Case("30 MiB to /pooling", 200, "/pooling", {"input": prose(30 * MIB)} | CUT)
    yield Case("30 MiB to /v2/embed", 200, "/v2/embed", {"texts": [prose(30 * MIB)], "model": MODEL})
    yield Case("2,048 inputs", 200, path, {"input": words(2048)})
    yield Case(
        "2,048 inputs of 512 ids, truncated", 200, path, {"input": [[1000] * 512] * 2048, "truncate_prompt_tokens": 8}
    )
    yield Case("30 MiB of one word", 400, path, {"input": "a" * 30 * MIB} | CUT)
    ranking = {"query": "Who?", "documents": [prose(4000)] * 2048, "max_tokens_per_doc": 8}
    yield Case("2,048 documents, each cut", 200, "/v1/rerank", ranking)
    yield Case("15 million ids", 400, path, {"input": [5] * 15_000_000})
    yield Case("a million nulls", 400, path, {"input": [None] * 1_100_000})


def reranking():
    path = "/v1/rerank"
    pair = {"query": "a." * 4000, "documents": ["b." * 4000], "truncate_prompt_tokens": 16}
    yield Case("a long pair, truncated", 200, path, pair)
    yield Case("a document of 12 MiB", 400, path, {"query": "Who?", "documents": [prose(12 * MIB)]} | CUT)
    many = {"query": "Who?", "documents": [prose(4000)] * 2048, "truncate_prompt_tokens": 16}
    yield Case("2,048 documents, truncated", 200, path, many)
    yield Case("30 MiB to /classify", 200, "/classify", {"input": prose(30 * MIB)} | CUT)
    yield Case("a million nulls", 400, "/v1/score", {"text_1": "a", "text_2": [None] * 1_100_000})


def image(width, height, seed=0, noise=False):
    data = io.BytesIO()
    if noise:
        picture = Image.frombytes("RGB", (width, height), random.Random(seed).randbytes(3 * width * height))
    else:
        picture = Image.new("RGB", (width, height), (seed, 0, 0))
    picture.save(data, "PNG", compress_level=1)
    url = f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def images():
    yield Case("an image of 12 MB", 200, CHAT, chat([image(2000, 1500, noise=True)]))
    yield Case("an image x 128 choices", 200, CHAT, chat([image(2000, 1500, 1, noise=True)], n=128))
    yield Case("20 million pixels", 200, CHAT, chat([image(5472, 3648)]))
    yield Case("170 million pixels", 400, CHAT, chat([image(13_000, 13_000)]))
    yield Case("2 images of 12 million pixels", 200, CHAT, chat([image(4032, 3024, seed) for seed in range(2)]))
    yield Case("16 images of 12 million pixels", 400, CHAT, chat([image(4032, 3024, seed) for seed in range(16)]))
    scored = {"n": 8, "max_tokens": 265, "ignore_eos": True, "logprobs": True, "top_logprobs": 20}
    yield Case("44,000 logprobs in a chat", 200, CHAT, chat("Hi", **scored))  # here, as a tiny model is quick
    yield Case("250 small images", 400, CHAT, chat([image(8, 8, seed) for seed in range(250)]))
