import operator
import os
import time

import pytest
import torch

from vllm_spyre.device.cpu import threads
from vllm_spyre.device.cpu.threads import RETRY_S, Clocks


@pytest.mark.parametrize(
    ("windows", "counts"),
    [
        pytest.param([(1, 7.9, 0.1, 0)], [8], id="the API server"),
        pytest.param([(1, 5.5, 2.5, 0), (1, 5, 0, 0), (1, 1, 20, 0)], [5, 5, 1], id="neighbours"),
        pytest.param([(1, 5.5, 2.5, 0), (1, 5, 0, 0.9), (1, 6, 0, 40)], [5, 6, 8], id="they leave"),
        pytest.param([(1, 5.5, 2.5, 0), (9, 0, 0, 45)], [5, 5], id="they stay while we rest"),
        pytest.param([(1, 5.5, 2.5, 0), (RETRY_S + 1, 5 * RETRY_S, 0, 0)], [5, 8], id="a full host"),
        pytest.param([(1, 7.2, 0.8, 0.8)], [8], id="a quota"),
    ],
)
def test_the_threads_follow_the_free_processors(windows, counts, monkeypatch):
    state = {"clocks": Clocks(0, 0, 0, 0), "threads": 8}
    monkeypatch.setattr(threads.time, "monotonic", lambda: state["clocks"].wall)
    monkeypatch.setattr(threads, "_clocks", lambda: state["clocks"])
    monkeypatch.setattr(torch, "get_num_threads", lambda: state["threads"])
    monkeypatch.setattr(torch, "set_num_threads", lambda count: state.update(threads=count))
    pool, seen = threads.Threads(adapt=True), []
    for window in windows:
        state["clocks"] = Clocks(*map(operator.add, state["clocks"], window))
        pool.adapt()
        seen.append(state["threads"])
    assert seen == counts


def test_the_clocks_are_this_machines_in_seconds():
    clocks = threads._clocks()
    assert 0 < clocks.idle < time.clock_gettime(time.CLOCK_BOOTTIME) * len(os.sched_getaffinity(0))
    assert 0 < clocks.waited < time.clock_gettime(time.CLOCK_BOOTTIME) * len(os.listdir("/proc/self/task"))
