"""Use fewer threads while other processes take the processors.

torch's threads spin while they wait for each other. Once one of them loses its processor, every operation lasts a
time slice, and a step takes ten times as long as on one thread.
"""

import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

WINDOW_S = 0.3
RETRY_S = 30.0  # a full host may still owe us processors, by its cgroups' weights, and only a try shows that
CROWDED = 0.4  # processors that our threads wait for, on average; the API server alone stays under it


class Clocks(NamedTuple):
    """In seconds."""

    wall: float
    used: float  # by this process
    waited: float  # by its threads, ready to run and with no processor
    idle: float  # of the processors that it may use


class Threads:
    def __init__(self, adapt: bool) -> None:
        self._most = torch.get_num_threads() if adapt else 1
        self._before = _clocks()
        self._lowered = self._before.wall

    def adapt(self) -> None:
        """Called before each layer or step."""
        if self._most == 1 or time.monotonic() - self._before.wall < WINDOW_S:
            return
        now, before, threads = _clocks(), self._before, torch.get_num_threads()
        _, used, waited, idle = ((end - start) / (now.wall - before.wall) for start, end in zip(before, now))
        self._before = now
        # A wait beside an idle processor is a cgroup's quota. That stops all threads together, so none spins for long.
        lacking = waited - idle
        if lacking > CROWDED:
            self._lowered = now.wall
            torch.set_num_threads(max(threads - math.ceil(lacking), 1))
            return
        free = self._most if now.wall - self._lowered > RETRY_S else min(int(used + idle + CROWDED), self._most)
        if free > threads:
            torch.set_num_threads(free)


def _clocks() -> Clocks:
    """Only Linux tells the last two."""
    waited = idle = 0.0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # a thread may have ended
            waited += int(path.read_text().split()[1]) / 1e9
    with suppress(OSError):
        lines = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        idle = sum(int(fields[4]) for fields in lines if fields[0] in ours) / os.sysconf("SC_CLK_TCK")
    return Clocks(time.monotonic(), time.process_time(), waited, idle)
