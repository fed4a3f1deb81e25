"""python -m tests.load.soak [REQUESTS]: a long storm over HTTP, on the simulated card, with a third dropped.

Fails on a wrong token, a 5xx, a card fault, a block that stays held, or memory that grows.
"""

import http.client
import json
import random
import re
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil

from tests.support import checkpoints
from tests.support.engines import EDGES, events, tokens
from tests.support.oracle import greedy
from tests.support.servers import environment, eventually, serve

CLIENTS, ROUNDS, GROWTH = 24, 10, 1.05
FLAGS = "--max-model-len 500 --max-num-seqs 16 --max-num-batched-tokens 128 --num-gpu-blocks-override 48"
SAMPLED = {"temperature": 0.8, "top_p": 0.9, "repetition_penalty": 1.1, "logprobs": 2}


def ask(url, number):
    rng = random.Random(number)
    length, count = rng.choice(EDGES), rng.randint(1, 16)
    prompt = (tokens(449, rng.randrange(4))[: rng.choice(EDGES)] + tokens(length, number))[:length]
    options = SAMPLED if rng.random() < 0.2 else {"temperature": 0}
    body = {"prompt": prompt, "max_tokens": count, "stream": True, "ignore_eos": True, "return_token_ids": True}
    kept = rng.randrange(count) if number % 3 == 0 else count
    made = []
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=300)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body | options), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        assert reply.status == 200, (number, reply.status, reply.read())
        while len(made) < kept:
            line = reply.readline()
            assert line, f"request {number} ended early"
            if line.startswith(b"data: {"):
                made += json.loads(line[6:])["choices"][0]["token_ids"]
    assert options is SAMPLED or made == greedy(prompt, len(made)), f"request {number} got a wrong token"
    return "whole" if kept == count else "dropped"


def metric(server, name):
    return sum(map(float, re.findall(rf"^{name}\S* (\S+)$", server.get("/metrics").text, re.MULTILINE)))


def main(total=20_000):
    with tempfile.TemporaryDirectory() as scratch:
        folder, log = Path(scratch, "model"), Path(scratch, "card.log")
        checkpoints.build("granite", folder)
        env = environment(card=True, CARD_LOG=str(log), CARD_TIME_SCALE="0", VLLM_DT_MAX_BATCH_TKV_LIMIT="4096")
        with (
            serve(folder, Path(scratch, "log"), *FLAGS.split(), env=env) as server,
            ThreadPoolExecutor(CLIENTS) as pool,
        ):
            processes, outcomes, sizes = [psutil.Process(server.process.pid), *server.children()], Counter(), []
            for start in range(ROUNDS):
                outcomes.update(pool.map(lambda number: ask(server.url, number), range(start, total, ROUNDS)))
                sizes.append(sum(process.memory_info().rss for process in processes) >> 20)
                print(f"{dict(outcomes)}, {sizes[-1]} MiB resident", flush=True)
            eventually(lambda: metric(server, "vllm:kv_cache_usage_perc") == 0, 60)
            assert not metric(server, r'http_requests_total\S*status="5xx"')
            print(f"{metric(server, 'vllm:num_preemptions_total'):.0f} preemptions")
        assert not events(log, "fault") and len(events(log, "compile")) == 2
        assert sizes[-1] <= GROWTH * sizes[2], "memory grew after the caches had filled"


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
