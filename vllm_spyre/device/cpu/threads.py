"""Use fewer threads while other processes take the processors.

torch's threads spin while they wait for each other. Once one of them loses its processor, every operation lasts a
time slice, and a step takes ten times as long as on one thread.
"""

import math
import time
from contextlib import suppress
from pathlib import Path

import torch

WINDOW_S = 0.3
RETRY_S = 5.0
CROWDED = 0.4  # processors that our threads wait for, on average; the API server alone stays under it


class Threads:
    def __init__(self, adapt: bool) -> None:
        self._most = torch.get_num_threads() if adapt else 1
        self._since = self._lowered = time.monotonic()
        self._waited = _waited()

    def adapt(self) -> None:
        """Called before each step."""
        now = time.monotonic()
        if self._most == 1 or now - self._since < WINDOW_S:
            return
        waited, threads = _waited(), torch.get_num_threads()
        lacking = (waited - self._waited) / (now - self._since)
        self._since, self._waited = now, waited
        if lacking > CROWDED:
            self._lowered = now
            torch.set_num_threads(max(threads - math.ceil(lacking), 1))
        elif threads < self._most and now - self._lowered > RETRY_S:
            torch.set_num_threads(self._most)


def _waited() -> float:
    """Seconds for which this process's threads have been ready to run and had no processor. Only Linux tells."""
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # a thread may have ended
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9
