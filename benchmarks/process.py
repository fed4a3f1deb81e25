"""Start a server on loopback, wait until it is ready, and end it with all its children."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from . import Failed
from .client import Server
from .commands import Command

START_LIMIT_S = 900


def wait_until_ready(server: Server, process: subprocess.Popen[bytes]) -> float:
    start = time.perf_counter()
    while process.poll() is None and time.perf_counter() - start < START_LIMIT_S:
        with suppress(OSError), server.open("/health"):
            return time.perf_counter() - start
        time.sleep(0.1)
    raise Failed("the server did not start")


@contextmanager
def running(command: Command, port: int, log: Path) -> Iterator[Server]:
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:  # or we would time whoever has it
            raise Failed(f"port {port} is taken: choose another")
    server = Server(port, log.with_suffix(".card.jsonl"), command.model, command.is_library)
    server.card_log.write_text("")
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command.words, "--host", "127.0.0.1", "--port", str(port)],
            env={**os.environ, **command.env, "CARD_LOG": str(server.card_log)},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield replace(server, ready_s=wait_until_ready(server, process))
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(15)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
