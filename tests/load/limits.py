"""python -m tests.load.limits [MODEL]: send each heavy request to a server that is streaming to someone else.

Fails if one gets the wrong status, grows the server by 400 MB or pauses the stream for a second. It times, so run it
alone. An embedder, a reranker and a tiny vision model follow MODEL. The first two have no stream, so /health is asked
without a break.
"""

import http.client
import json
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

from benchmarks import crowding
from tests.load import heavy
from tests.support import checkpoints
from tests.support.servers import serve

CAP, MAX_GROWTH_MB, MAX_PAUSE_S = 4 * 2**30, 400, 1.0
EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
JSON = {"Content-Type": "application/json"}
STREAM = {"prompt": "Once", "stream": True, "ignore_eos": True, "temperature": 0}
UPLOADS, UPLOAD_BYTES = 91, 31 * 2**20


@contextmanager
def capped_server(model, log):
    """This process enters the cgroup for as long as it takes to start the server."""
    with ExitStack() as stack, ExitStack() as inside:
        try:
            cap = crowding.cgroup("memory", ("memory.limit_in_bytes", str(CAP)), ("memory.max", str(CAP)))
            inside.enter_context(crowding.inside(stack.enter_context(cap)))
            print(f"\n{model}, under a cap of {CAP >> 30} GiB")
        except OSError as error:
            print(f"\n{model}, with NO memory cap, as no cgroup could be made: {error}")
        server = stack.enter_context(serve(model, log, "--served-model-name", heavy.MODEL))
        inside.close()
        yield server


def connect(server):
    return closing(http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=600))


def stream(server):
    """Yields at each token. A stream that fills the context is followed by another."""
    context = server.get("/v1/models").json()["data"][0]["max_model_len"]
    while True:
        with connect(server) as connection:
            connection.request("POST", heavy.COMPLETE, json.dumps(STREAM | {"max_tokens": context - 8}), JSON)
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()
            yield from (line for line in reply if line.startswith(b"data: {"))


def health(server):
    while True:
        yield server.get("/health").raise_for_status()
        time.sleep(0.02)


def memory_mb(pids, field):
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(re.search(rf"{field}:\s+(\d+)", status)[1]) for status in statuses) * 1024 // 10**6


def watch(server, beats, action):
    """The action's result, the server's peak memory over what it held before, and the longest pause in the beats."""
    pids = [server.process.pid, *(child.pid for child in server.children())]
    done, times = threading.Event(), []

    def follow():
        for _ in beats:
            last = done.is_set()
            times.append(time.monotonic())
            if last:
                break

    with closing(beats), ThreadPoolExecutor(1) as pool:
        next(beats)
        times.append(time.monotonic())
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        before = memory_mb(pids, "VmRSS")
        following = pool.submit(follow)
        try:
            result = action()
            time.sleep(0.5)  # for what the request left behind
        finally:
            done.set()
        following.result()
    peak = memory_mb(pids, "VmHWM")
    return result, peak - before, peak, max(later - earlier for earlier, later in pairwise(times))


def send(server, path, data, drop=False):
    with connect(server) as connection:
        connection.request("POST", path, data, JSON)
        reply = connection.getresponse()
        if drop:
            time.sleep(10)
        return reply.status, b"" if drop else reply.read()[:200]


def stall(server):
    """Uploads that pause before their end, and the status of an ordinary request of 5 MB meanwhile."""
    data = b'{"prompt": "'.ljust(UPLOAD_BYTES - 1, b"a")
    with ExitStack() as stack:
        for _ in range(UPLOADS):
            connection = stack.enter_context(connect(server))
            connection.request("POST", heavy.COMPLETE, data, JSON | {"Content-Length": str(UPLOAD_BYTES)})
        return send(server, "/tokenize", json.dumps({"prompt": "Hello"}).ljust(5_000_000))


def trials(server, cases):
    for case in cases:
        data = json.dumps(case.body, separators=(",", ":")).encode()
        yield case.name, case.status, partial(send, server, case.path, data, case.body.get("stream"))
    yield f"{UPLOADS} stalled uploads of 31 MiB", 200, partial(stall, server)


def run(model, cases, beats, log):
    """Returns the number of failures."""
    failures = 0
    with capped_server(model, log) as server:
        print(f"{'request':42} status  growth MB  peak MB  pause s")
        for name, expected, action in trials(server, cases):
            (status, text), growth, peak, pause = watch(server, beats(server), action)
            good = status == expected and growth < MAX_GROWTH_MB and pause < MAX_PAUSE_S
            verdict = "" if good else f"  FAILED {text if status != expected else ''}"
            print(f"{name:42} {status:6} {growth:10} {peak:8} {pause:8.2f}{verdict}", flush=True)
            failures += not good
    return failures


def main(model=checkpoints.SMOL):
    with tempfile.TemporaryDirectory() as scratch:
        log, vision = Path(scratch, "log"), Path(scratch, "tiny-llava-next")
        checkpoints.build("llava-next", vision)
        failures = (
            run(model, heavy.generation(), stream, log)
            + run(EMBEDDER, heavy.embedding(), health, log)
            + run(RERANKER, heavy.reranking(), health, log)
            + run(vision, heavy.images(), stream, log)
        )
    sys.exit(f"{failures} requests passed a bound." if failures else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
