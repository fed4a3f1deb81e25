"""Counters that the engine writes and the API server reads, in a small file that both map.

vLLM's statistics have no field for a plugin, and a frozen engine sends none.
"""

import mmap
import os
import tempfile
import time
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from vllm_spyre.core.scheduling.costs import DecodeCost, Timing
from vllm_spyre.core.scheduling.features import Feature

KINDS = ("prefill", "decode", "pool")
BOUNDS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064, 0.125, 0.25, 0.5, 1, 2, 4, 8, 16, float("inf"))
MAX_TIMINGS = 16
_FIELDS = [
    "beat",
    "stalled_since",
    "stepped",
    "switches",
    "drafts",
    "drafts.accepted",
    *(f"cost.{part}" for part in DecodeCost._fields),
    *(f"failed.{feature}" for feature in Feature),
    *(f"timing.{index}.{part}" for index in range(MAX_TIMINGS) for part in Timing._fields),
    *(f"{kind}.{part}" for kind in (*KINDS, "host") for part in ("sum", *BOUNDS)),
    *(f"{kind}.{part}" for kind in KINDS for part in ("slots", "padding")),
]
_AT = {name: index for index, name in enumerate(_FIELDS)}
SIZE = 8 * len(_FIELDS)


def create() -> str:
    """The path of a file in memory. It has no name, so it goes with this process however that ends."""
    # Not os.memfd_create, which conda-forge's Python lacks.
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        file.write(bytes(SIZE))
        return f"/proc/{os.getpid()}/fd/{os.dup(file.fileno())}"


class Histogram(NamedTuple):
    counts: list[float]  # at or under each of BOUNDS
    total: float


class Counters:
    """Writers of a field take turns, so no lock is needed. With no path, nobody reads it."""

    def __init__(self, path: str | None) -> None:
        if path is None:
            memory = mmap.mmap(-1, SIZE)
        else:
            with open(path, "r+b") as file:
                memory = mmap.mmap(file.fileno(), SIZE)
        self._values = memoryview(memory).cast("d")

    def __getitem__(self, name: str) -> float:
        return self._values[_AT[name]]

    def add(self, name: str, amount: float = 1) -> None:
        self._values[_AT[name]] += amount

    def beat(self) -> None:
        self._values[_AT["beat"]] = time.monotonic()

    def silence(self) -> float:
        """Seconds since the engine last made progress."""
        return time.monotonic() - self["beat"]

    def step(self) -> None:
        """A step begins, which may be an empty one."""
        now = self._values[_AT["stepped"]] = time.monotonic()
        if not self["stalled_since"]:
            self._values[_AT["stalled_since"]] = now

    def advance(self) -> None:
        """The latest step brought a request nearer to its end, or none was waiting for it."""
        self._values[_AT["stalled_since"]] = 0

    def stall(self) -> float:
        """Seconds for which one step has followed another with no request advancing."""
        stepped, since = self["stepped"], self["stalled_since"]
        return stepped - since if since else 0.0

    def record_self_test(self, failed: frozenset[Feature], timings: Sequence[Timing]) -> None:
        for feature in failed:
            self.add(f"failed.{feature}")
        for index, timing in enumerate(timings):
            for part, value in timing._asdict().items():
                self.add(f"timing.{index}.{part}", value)

    def record_cost(self, cost: DecodeCost) -> None:
        for part, seconds in zip(cost._fields, cost):
            self._values[_AT[f"cost.{part}"]] = seconds

    def failed_features(self) -> frozenset[Feature]:
        """Those that the self-test turned off."""
        return frozenset(feature for feature in Feature if self[f"failed.{feature}"])

    def self_test_timings(self) -> list[Timing]:
        stored = (Timing(*(self[f"timing.{index}.{part}"] for part in Timing._fields)) for index in range(MAX_TIMINGS))
        return [timing for timing in stored if timing.rows]

    def observe(self, kind: str, seconds: float) -> None:
        self.add(f"{kind}.{BOUNDS[bisect_left(BOUNDS, seconds)]}")
        self.add(f"{kind}.sum", seconds)

    def histogram(self, kind: str) -> Histogram:
        return Histogram(list(accumulate(self[f"{kind}.{bound}"] for bound in BOUNDS)), self[f"{kind}.sum"])


class Stopwatch:
    """Times a worker's steps on the device, and the host's work between them."""

    def __init__(self, counters: Counters) -> None:
        self.counters = counters
        self._began = 0.0
        self._ended: float | None = None

    def start(self) -> None:
        self._began = time.perf_counter()
        if self._ended is not None:
            self.counters.observe("host", self._began - self._ended)

    def stop(self, kind: str, useful: int, padding: int) -> None:
        self._ended = time.perf_counter()
        self.counters.observe(kind, self._ended - self._began)
        self.counters.add(f"{kind}.slots", useful + padding)
        self.counters.add(f"{kind}.padding", padding)
        self.counters.beat()

    def rest(self) -> None:
        """The wait for the next request is not the host's work."""
        self._ended = None
