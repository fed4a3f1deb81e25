"""A real server on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]
WAIT_SECONDS = 200


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log: Path

    def post(self, path, body, **options):
        return requests.post(self.url + path, json=body, timeout=120, **options)

    def get(self, path, **options):
        return requests.get(self.url + path, timeout=120, **options)

    def status(self):
        with suppress(requests.ConnectionError):
            return self.get("/health").status_code

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)


def eventually(condition, seconds=WAIT_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def environment(card=False, **changes):
    paths = os.pathsep.join(map(str, [ROOT, *[ROOT / "tests/card"] * card]))
    return os.environ | {"PYTHONPATH": paths, "VLLM_LOGGING_LEVEL": "INFO"} | changes


@contextmanager
def launch(model, log, *flags, command="vllm-spyre", action=("serve",), env=None):
    """A server that has only begun to start."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = [BIN / command, *action, model, "--host", "127.0.0.1", "--port", str(port), *flags]
    with open(log, "w") as out:
        process = subprocess.Popen(line, env=env or environment(), stdout=out, stderr=subprocess.STDOUT)
    try:
        yield Server(f"http://127.0.0.1:{port}", process, log)
    finally:
        process.kill()  # the engine and its ranks follow
        process.wait()


@contextmanager
def serve(*arguments, seconds=WAIT_SECONDS, **options):
    with launch(*arguments, **options) as server:
        eventually(lambda: server.status() == 200 or server.process.poll() is not None, seconds)
        assert server.process.poll() is None, server.log.read_text()[-4000:]
        yield server
