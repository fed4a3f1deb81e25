"""Time to ready, and memory after one reply."""

import psutil

from . import Figures
from .client import Server
from .cpu import warm_up


def processes(port: int) -> set[psutil.Process]:
    """The server's process tree. It is found by its arguments, since a container's processes are not our children."""
    found = set()
    for process in psutil.process_iter(["cmdline"]):
        if f"--host 127.0.0.1 --port {port}" in " ".join(process.info["cmdline"] or []):
            found |= {process, *process.children(recursive=True)}
    return found


def measure(server: Server, _name: str, _seed: int) -> Figures:
    warm_up(server)
    pss = sum(process.memory_full_info().pss for process in processes(server.port))
    return {"ready, s": round(server.ready_s, 1), "memory (PSS), GB": round(pss / 1e9, 2)}
