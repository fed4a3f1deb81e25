"""Signals, and engines that die or freeze. The simulated card's pace keeps a stream open."""

import json
import os
from ipaddress import ip_address

import psutil
import pytest

from tests.support.oracle import greedy
from tests.support.servers import environment, eventually, serve

PROMPT = [1000, 2000, 3000]
STREAM = {"prompt": PROMPT, "max_tokens": 100, "temperature": 0, "stream": True, "return_token_ids": True}


@pytest.fixture
def start(tiny, tmp_path):
    """Starts a server. Once it has ended, none of its processes, segments or files may be left."""
    (temporary := tmp_path / "tmp").mkdir()
    processes, segments = [], set()

    def started(*flags, **env):
        env = environment(card=True, TMPDIR=str(temporary), **env)
        return serve(tiny("granite"), tmp_path / "log", "--max-model-len", "512", *flags, env=env)

    def watch(server):
        processes.extend(server.children())
        segments.update(m.path for p in processes for m in p.memory_maps() if m.path.startswith("/dev/shm/"))

    yield started, watch
    assert processes
    eventually(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes), 30)
    assert not [*filter(os.path.exists, segments), *temporary.glob("vllm-spyre-*")]


def tokens_of(lines):
    return [
        token
        for line in lines
        if line.startswith(b"data: {")
        for token in json.loads(line[6:])["choices"][0]["token_ids"]
    ]


def test_a_freeze_turns_health_red_and_sigterm_lets_a_stream_finish(start):
    started, watch = start
    with started(VLLM_SPYRE_FROZEN_SECONDS="3") as server:
        watch(server)
        (engine,) = (child for child in server.children() if "Engine" in child.name())
        engine.suspend()
        eventually(lambda: server.status() == 503, 60)
        engine.resume()
        eventually(lambda: server.status() == 200, 60)

        lines = server.post("/v1/completions", STREAM, stream=True).iter_lines()
        first = next(lines)
        server.process.terminate()
        eventually(lambda: server.post("/v1/completions", {"prompt": "a", "max_tokens": 1}).status_code == 503, 60)
        assert tokens_of([first, *lines]) == greedy(PROMPT, 100)
        assert server.process.wait(100) == 0


@pytest.mark.parametrize(("ranks", "victim"), [(1, "Engine"), (2, "Worker")])
def test_a_dead_engine_or_rank_ends_the_server(start, ranks, victim):
    started, watch = start
    with started("--tensor-parallel-size", str(ranks)) as server:
        watch(server)
        ports = [c.laddr for p in server.children() for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
        assert all(ip_address(port.ip).is_loopback for port in ports) and (ranks == 1 or ports)
        next(server.post("/v1/completions", STREAM, stream=True).iter_lines())
        [child for child in server.children() if victim in child.name()][-1].kill()
        assert server.process.wait(150) != 0
