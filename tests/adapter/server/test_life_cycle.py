"""Signals, and engines that die, freeze or stall, on the simulated card."""

import json
import os
import signal
import socket
from http.client import HTTPConnection
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

from tests.support.engines import events
from tests.support.oracle import greedy
from tests.support.servers import environment, eventually, launch, serve

PROMPT = [1000, 2000, 3000]
STREAM = {"prompt": PROMPT, "max_tokens": 20, "temperature": 0, "stream": True, "return_token_ids": True}
PROBES = ("/health", "/ping", "/ready")


class Remains:
    """What a server holds. Once it has ended, none of its processes, segments or files may be left."""

    def __init__(self, folder):
        self.folder, self.processes, self.segments = folder, [], set()

    def environment(self, **changes):
        return environment(card=True, TMPDIR=str(self.folder), **{"CARD_TIME_SCALE": "0"} | changes)

    def watch(self, server):
        self.processes += server.children()
        self.segments |= {m.path for p in self.processes for m in p.memory_maps() if m.path.startswith("/dev/shm/")}

    def assert_gone(self):
        assert self.processes
        eventually(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in self.processes), 60)
        assert not [*filter(os.path.exists, self.segments), *self.folder.glob("vllm-spyre-*")]


@pytest.fixture
def remains(tmp_path_factory):
    found = Remains(tmp_path_factory.mktemp("tmp"))
    yield found
    for process in filter(psutil.Process.is_running, found.processes):
        process.kill()


@pytest.fixture
def command(tiny, tmp_path):
    return tiny("granite"), tmp_path / "log", "--max-model-len", "512"


def probes(server):
    return [server.get(path).status_code for path in PROBES]


def child(server, name):
    return [process for process in server.children() if name in process.name()][-1]


def tokens_of(lines):
    chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    return [token for chunk in chunks for token in chunk["choices"][0]["token_ids"]]


def test_the_probes_see_a_freeze_a_stall_and_a_drain(command, remains, tmp_path):
    flags = ["--logits-processors", "tests.support.faults:Stall"]
    with serve(*command, *flags, env=remains.environment(VLLM_SPYRE_FROZEN_SECONDS="2")) as server:
        remains.watch(server)
        child(server, "Engine").suspend()
        eventually(lambda: probes(server) == [503, 503, 503])
        child(server, "Engine").resume()
        eventually(lambda: probes(server) == [200, 200, 200])

        (stall := tmp_path / "stall").touch()
        body = STREAM | {"vllm_xargs": {"stall_while": str(stall)}}
        lines = server.post("/v1/completions", body, stream=True).iter_lines(chunk_size=None)
        first = next(lines)
        eventually(lambda: "no request has advanced" in server.get("/health").text)
        assert probes(server) == [503, 503, 503]

        upload, payload = HTTPConnection(server.url.removeprefix("http://")), json.dumps(STREAM).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(payload), "Expect": "100-continue"}
        upload.request("POST", "/v1/completions", headers=headers)
        assert upload.sock.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 100"  # it is accepted, and the engine knows nothing

        server.process.terminate()  # the stall holds the stream open, and so the drain
        eventually(lambda: probes(server) == [200, 200, 503])
        assert server.post("/v1/completions", {"prompt": "a", "max_tokens": 1}).status_code == 503
        stall.unlink()
        assert tokens_of([first, *lines]) == greedy(PROMPT, 20)
        upload.send(payload)
        assert tokens_of(upload.getresponse()) == greedy(PROMPT, 20)
        assert server.process.wait(200) == 0
    remains.assert_gone()


@pytest.mark.parametrize(("timeout", "presses"), [("1", 0), ("3600", 1)])
@pytest.mark.slow
def test_a_drain_ends_at_its_timeout_or_at_ctrl_c(command, remains, tmp_path, timeout, presses):
    flags = ["--logits-processors", "tests.support.faults:Stall", "--shutdown-timeout", timeout]
    with serve(*command, *flags, env=remains.environment()) as server:
        assert server.get("/health_generate").status_code == 200
        body = STREAM | {"vllm_xargs": {"stall_while": str(tmp_path)}}
        lines = server.post("/v1/completions", body, stream=True).iter_lines(chunk_size=None)
        assert tokens_of([next(lines)]) == greedy(PROMPT, 1)
        server.process.terminate()
        for _ in range(presses):
            eventually(lambda: server.get("/ready").status_code == 503)
            server.process.send_signal(signal.SIGINT)
        *_, last, done = filter(None, lines)
        assert json.loads(last[6:])["choices"][0]["finish_reason"] == "abort" and done == b"data: [DONE]"
        assert server.process.wait(200) == 0
    assert "Traceback" not in server.log.read_text()


@pytest.mark.parametrize(("ranks", "victim"), [(1, "Engine"), (2, "Worker")])
@pytest.mark.slow
def test_a_dead_engine_or_rank_ends_the_server(command, remains, ranks, victim):
    with serve(*command, "--tensor-parallel-size", str(ranks), env=remains.environment()) as server:
        remains.watch(server)
        ports = [c.laddr for p in server.children() for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
        assert all(ip_address(port.ip).is_loopback for port in ports) and (ranks == 1 or ports)
        child(server, victim).kill()
        assert server.process.wait(200) == 1
    remains.assert_gone()


@pytest.mark.slow
def test_a_killed_server_takes_even_frozen_ranks_with_it(command, remains):
    with serve(*command, "--tensor-parallel-size", "2", env=remains.environment()) as server:
        remains.watch(server)
        child(server, "Engine").suspend()
        child(server, "Worker").suspend()
        server.process.kill()
        remains.assert_gone()
    assert remains.segments


@pytest.mark.slow
def test_sigterm_during_warm_up_ends_everything_quietly(command, remains, card_log):
    env = remains.environment(CARD_LOG=str(card_log), CARD_TIME_SCALE="100000")  # the first call never returns
    with launch(*command, "--tensor-parallel-size", "2", command="vllm", env=env) as server:
        eventually(lambda: card_log.exists() and len(events(card_log, "prefill")) == 2)
        remains.watch(server)
        server.process.terminate()
        assert server.process.wait(200) == 0
    remains.assert_gone()
    log = server.log.read_text()
    assert remains.segments and "Traceback" not in log and "leaked" not in log
    assert log.splitlines()[-1] == "vllm-spyre: Stopped by SIGTERM during start-up."


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_during_the_imports_is_one_line(number, command):
    with launch(*command) as server:
        eventually(lambda: "libtorch" in Path(f"/proc/{server.process.pid}/maps").read_text())
        server.process.send_signal(number)
        assert server.process.wait(200) == 0
    log = server.log.read_text()
    assert "Traceback" not in log and log.splitlines()[-1] == f"vllm-spyre: Stopped by {number.name} during start-up."
